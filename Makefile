PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: test lint demo bench docs

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

# One benchmark alone: make bench ONLY=cross_validation
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core requirements-torch.txt
	$(BIN)/pip install -q -r requirements-torch.txt
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/pip install -q -e ".[bench]"
	touch $@

$(VENV)/.docs: $(VENV)/.dev
	$(BIN)/pip install -q -e ".[docs]"
	touch $@
