PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_FLAGS ?= -c constraints.txt

.PHONY: test quick lint demo bench docs oldest

# OpenMP's idle threads spin by default, which starves the other test processes.
test quick: export OMP_WAIT_POLICY = passive

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal

quick: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

# The tests again, on the oldest versions that pyproject.toml admits. Torch stays as pinned.
oldest:
	mkdir -p build
	sed -nE '/^torch/d; s/.*"([a-z0-9-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > build/oldest.txt
	$(MAKE) test VENV=.venv-oldest PIP_FLAGS="-c build/oldest.txt"

# One benchmark alone: make bench ONLY=speed
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(PIP_FLAGS) -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core requirements-torch.txt
	$(BIN)/pip install -q $(PIP_FLAGS) -r requirements-torch.txt
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[bench]"
	touch $@

$(VENV)/.docs: $(VENV)/.dev
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[docs]"
	touch $@
