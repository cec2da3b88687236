PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-heavy lint

demo: .venv/.product
	$(BIN)/ft-profile demo

test: .venv/.development
	$(BIN)/pytest -n 3 --dist worksteal

test-heavy: .venv/.development
	$(BIN)/pip install -q lightning transformers accelerate
	$(BIN)/pytest -m heavy

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.product: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements-dev.txt numpy -e .
	touch $@

.venv/.development: .venv/.product requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt -e '.[all]'
	touch $@
