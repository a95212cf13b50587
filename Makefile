PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint e2e

demo: .venv/ready
	$(BIN)/ghostctl demo

test: lint
	$(BIN)/pytest -n 2

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: .venv/ready
	tests/e2e/install.sh
	$(BIN)/pytest tests/e2e

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
