PYTHON ?= python3
# Add ',trainers' to test the hooks against DeepSpeed and Megatron-Core too.
EXTRAS ?= dev
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint
demo: $(INSTALLED)
	$(BIN)/freeride demo

test: lint
	$(BIN)/pytest -m 'not slow'

.PHONY: test-slow faults soak test-gpu
test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow --ignore tests/faults

faults: $(INSTALLED)
	$(BIN)/pytest tests/faults --ignore tests/faults/test_soak.py
	$(MAKE) cluster-faults

soak: $(INSTALLED)
	$(BIN)/pytest -s tests/faults/test_soak.py

test-gpu: $(INSTALLED)
	$(BIN)/pytest -s tests/gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml $(wildcard sdk/freeride/gate/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

-include cluster.mk
