PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: run test test-long lint bench experiments

run: $(VENV)/.installed
	$(BIN)/levis-jax run $(ARGS)

test: $(VENV)/.installed-test
	$(PYTEST) $(ARGS)

test-long: $(VENV)/.installed-test
	$(PYTEST) --optimised -m optimised $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.installed-bench
	$(BIN)/python -m bench $(ARGS)

experiments: $(VENV)/.installed
	$(BIN)/python -m experiments $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
