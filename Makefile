PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: run test test-slow test-release test-wheel lint docs bench

# One thread for each of the test processes.
test test-slow test-release: export OMP_NUM_THREADS = 1
test test-slow test-release: export OPENBLAS_NUM_THREADS = 1
# Tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

run: .venv/installed
	$(BIN)/mcdm-bc run

test: .venv/installed-dev
	$(PYTEST) -m "not slow and not release"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

test-release: .venv/installed-dev
	$(PYTEST) -m release

test-wheel:
	PYTHON=$(PYTHON) bash .ci/check-wheel

docs: .venv/installed
	$(BIN)/python docs/write_commands.py
	$(BIN)/python docs/write_python.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
