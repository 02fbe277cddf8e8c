PYTHON ?= python3
VENV ?= .venv
CUDA_VENV ?= .venv-cuda
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: run test test-long lint docs bench gpu-check gpu-bench experiments

run: $(VENV)/.installed
	$(BIN)/levis-jax run $(ARGS)

test: $(VENV)/.installed-test
	$(PYTEST) $(ARGS)

test-long: $(VENV)/.installed-test
	$(PYTEST) --slow -m slow $(ARGS)
	$(PYTEST) --optimised -m optimised $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/site

bench: $(VENV)/.installed-bench
	$(BIN)/python -m bench $(ARGS)

gpu-check: $(CUDA_VENV)/.installed
	$(CUDA_VENV)/bin/python -m bench.census $(ARGS)

gpu-bench: $(CUDA_VENV)/.installed-gpu
	PYTHON=$(CUDA_VENV)/bin/python bench/on_gpu.sh $(ARGS)

experiments: $(VENV)/.installed
	$(BIN)/python -m experiments $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(CUDA_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install --quiet --editable ".[cuda]"
	touch $@

$(CUDA_VENV)/.installed-gpu: $(CUDA_VENV)/.installed
	$(CUDA_VENV)/bin/python -m pip install --quiet --editable ".[cuda,bench,test]"
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
