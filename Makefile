PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

PYTEST = -m pytest -q -n auto --maxprocesses 16 --dist worksteal

.PHONY: run test test-slow gpu lint bench

run: $(VENV)/has-all  ## Set up, then estimate π0 for the example data
	$(BIN)/pi0jax estimate examples/golub_welch.csv.gz

test: $(VENV)/has-test
	$(BIN)/python $(PYTEST) -m "not slow and not device"

test-slow: $(VENV)/has-test
	$(BIN)/python $(PYTEST) -m "slow or device"

gpu:  ## Installs nothing: $(PYTHON) must have JAX for your GPU, pytest and pytest-xdist
	$(PYTHON) $(PYTEST) tests/test_device.py
	$(PYTHON) -m benchmarks gpu

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/has-bench  ## SUITES="main fdr" picks some
	$(BIN)/python -m benchmarks $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
