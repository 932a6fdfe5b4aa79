# Images and tests on a real cluster. See docs/install.md and docs/development.md.
BUILDER ?= docker
REGISTRY ?=
BUILD_FLAGS ?=
TAG ?= $(VERSION)
BASE_IMAGE ?= python:3.11-slim-bookworm
WORKLOADS_BASE_IMAGE ?= $(BASE_IMAGE)
IMAGES := freeride freeride-workloads
BUNDLE ?= build/gpu-bundle
RESULTS ?= build/gpu-results

.PHONY: e2e e2e-gpu e2e-gpu-bundle cluster-faults images push
e2e: $(INSTALLED)
	$(BIN)/python -m e2e.harness run $(if $(E2E_CONTEXT),--context '$(E2E_CONTEXT)' --registry '$(REGISTRY)')

e2e-gpu-bundle: $(INSTALLED)
	$(BIN)/python -m e2e.harness bundle '$(BUNDLE)' --programs '$(PROGRAMS)' $(GPU_PYTHON:%=--python %)

# Needs no network, and so no .venv: PYTHON has torch, torchvision, pytest, pytest-timeout and PyYAML.
e2e-gpu:
	$(PYTHON) -m e2e.harness gpu '$(BUNDLE)' '$(RESULTS)' $(NODE:%=--node %) -k '$(TESTS)'

cluster-faults: $(INSTALLED)
	$(BIN)/python -m e2e.harness faults

images:
	$(BUILDER) build $(BUILD_FLAGS) --build-arg BASE_IMAGE=$(BASE_IMAGE) \
		-f images/freeride.Dockerfile -t freeride:$(TAG) .
	$(BUILDER) build $(BUILD_FLAGS) --build-arg BASE_IMAGE=$(WORKLOADS_BASE_IMAGE) \
		-f images/workloads.Dockerfile -t freeride-workloads:$(TAG) .

push:
	$(if $(REGISTRY),,$(error Say where to push: make push REGISTRY=registry.example.com/team))
	$(MAKE) images
	for image in $(IMAGES); do \
		$(BUILDER) tag $$image:$(TAG) $(REGISTRY)/$$image:$(TAG) && \
		$(BUILDER) push $(REGISTRY)/$$image:$(TAG) || exit 1; \
	done
