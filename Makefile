# Each target makes .venv and installs what it needs. `make test EXTRAS=mlir` leaves out JAX and
# PyTorch, and skips the tests that need them.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= mlir,jax,torch,torch-mlir,test-jax,test-torch
PYTEST_FLAGS ?= -n auto --maxprocesses 4

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt
# Triton cannot be installed everywhere. Its tests are then skipped.
TRITON := $(VENV)/.tried-triton
DEVELOP := $(VENV)/.installed-dev,$(EXTRAS) $(if $(findstring torch,$(EXTRAS)),$(TRITON))
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo develop test test-proofs test-training test-docs lint bench

# Status 1 means a finding, which is what the demo is there to show.
demo: $(VENV)/.installed-mlir
	$(BIN)/nanpass-run examples/attention/model.mlir --inputs examples/attention/inputs.npz; test $$? -eq 1

develop: $(DEVELOP)

test: $(DEVELOP)
	$(BIN)/python -m pytest -q $(PYTEST_FLAGS) --ignore=tests/proofs --ignore=tests/training --ignore=tests/test_docs.py
	$(BIN)/lit -sv filecheck

# These hold a proof's rules to the kernels, and try random programs.
test-proofs: $(DEVELOP)
	$(BIN)/python -m pytest -q $(PYTEST_FLAGS) tests/proofs

# These compile with Inductor, start ranks and run other libraries' trainers.
test-training: $(DEVELOP)
	$(BIN)/python -m pytest -q tests/training

# Runs the examples in the README and in docs/.
test-docs: $(DEVELOP)
	$(BIN)/python -m pytest -q tests/test_docs.py

lint: $(DEVELOP)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.installed-bench,mlir,jax,torch,torch-mlir $(TRITON)
	$(BIN)/python -m benchmarks

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --quiet --editable '.[$*]'
	touch $@

$(TRITON): pyproject.toml constraints.txt | $(BIN)/pip
	-$(INSTALL) --quiet --editable '.[triton]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
