PYTHON ?= python3
# Add ',trainers' to test the hooks against DeepSpeed and Megatron-Core too.
EXTRAS ?= dev
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint
demo: $(INSTALLED)
	$(BIN)/freeride demo

test: lint
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadfile

.PHONY: test-ci test-slow faults soak test-gpu
test-ci: $(INSTALLED)
	$(BIN)/pytest -m 'slow and ci' --numprocesses 2 --dist loadfile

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

.PHONY: version constraints release
version:
	sed -i -E 's/^(version|appVersion): .*/\1: $(VERSION)/' helm/freeride/Chart.yaml
	sed -i -E 's/(image: freeride-workloads):[^ ]*/\1:$(VERSION)/' examples/*.yaml

# The newest of everything but torch and torchvision, which stay those that the tests run on.
constraints: $(INSTALLED)
	$(BIN)/pip list --format=freeze | grep -oE '^torch(vision)?==[0-9.]*' | $(BIN)/uv pip compile pyproject.toml \
		--extra operator --extra sidecar --extra workloads --constraints - \
		--universal --python-version 3.11 --upgrade --quiet --no-annotate \
		--custom-compile-command 'make constraints' --output-file images/constraints.txt

release: version $(INSTALLED)
	rm -rf dist
	$(BIN)/python -m build --wheel --outdir dist
	$(BIN)/python -m zipfile --list dist/*.whl | grep -c 'libfreeride_.*\.so' | grep -qx 3 \
		|| { echo 'The wheel lacks the launch gate, the observer or the loader: install a C compiler' >&2; exit 1; }
	helm package helm/freeride --app-version $(TAG) --destination dist
	$(MAKE) images

$(INSTALLED): pyproject.toml $(wildcard sdk/freeride/gate/*/*.[ch] sdk/freeride_auto_attach/*.c)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

-include cluster.mk
