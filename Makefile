PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_FLAGS ?= -c constraints.txt

.PHONY: test quick lint demo bench gpu docs newest oldest

# OpenMP's and OpenBLAS's idle threads spin by default, which starves the other test processes.
test quick newest: export OMP_WAIT_POLICY = passive
test quick newest: export OPENBLAS_THREAD_TIMEOUT = 4

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal

quick: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# With what a user's `pip install .` brings, so without the pins.
demo:
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q --upgrade --upgrade-strategy eager -e .
	.venv-demo/bin/python examples/demo.py

# The tests again, on the newest Python at hand. The library's own dependencies go in first and are
# then held, so that nothing which only the tests need can bring an older one. numba often lags
# behind NumPy, so it goes in last, for the tests that need it.
newest:
	"$$(.ci/newest-python)" -m venv --clear .venv-newest
	.venv-newest/bin/pip install -q -e .
	.venv-newest/bin/pip freeze --exclude-editable > .venv-newest/held.txt
	.venv-newest/bin/pip install -q -c .venv-newest/held.txt -e ".[test]"
	.venv-newest/bin/pytest -q -n auto --dist worksteal
	.venv-newest/bin/pip install -q -e ".[fast]"
	.venv-newest/bin/pytest -q -n auto --dist worksteal -m numba

# The tests again, on the oldest versions that pyproject.toml admits. Torch stays as pinned.
oldest:
	mkdir -p build
	sed -nE '/^torch/d; s/.*"([a-z0-9-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > build/oldest.txt
	$(MAKE) test VENV=.venv-oldest PIP_FLAGS="-c build/oldest.txt"

# One benchmark alone: make bench ONLY=speed
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

# The tests and the benchmark that need a GPU. Without one it fails, where pytest would skip them.
gpu: $(VENV)/.dev
	$(BIN)/python -c "from benchmarks.torch_gpu import find_gpu; find_gpu()"
	$(BIN)/pytest -q -m gpu tests/torch
	$(BIN)/python -m benchmarks.torch_gpu

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

$(VENV)/.dev: pyproject.toml requirements-torch.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(PIP_FLAGS) -r requirements-torch.txt
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[bench]"
	touch $@

$(VENV)/.docs: $(VENV)/.dev
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[docs]"
	touch $@
