# `make demo` and `make test` set up .venv themselves.
PYTHON ?= python3
# Pinned for development only. `TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-medium test-long lint docs

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed
	$(PYTEST) -m "not medium and not long"

test-medium: .venv/installed
	$(PYTEST) -m "medium and not long"

test-long: .venv/installed
	$(PYTEST) -m long

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/mkdocs build --strict

# From Python 3.13 on, dm-control installs only without its requirement labmaze. Before that, it is there already.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[test,docs]"
	$(BIN)/python -m pip install --quiet --no-deps dm-control
	touch $@
