# Images and tests on a real cluster. See docs/install.md and docs/development.md.
BUILDER ?= docker
REGISTRY ?=
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
BASE_IMAGE ?= python:3.11-slim-bookworm
WORKLOADS_BASE_IMAGE ?= $(BASE_IMAGE)
IMAGES := freeride freeride-workloads

.PHONY: e2e cluster-faults images push
e2e: $(INSTALLED)
	$(BIN)/python -m e2e.harness run $(if $(E2E_CONTEXT),--context '$(E2E_CONTEXT)' --registry '$(REGISTRY)')

cluster-faults: $(INSTALLED)
	$(BIN)/python -m e2e.harness faults

images:
	$(BUILDER) build --build-arg BASE_IMAGE=$(BASE_IMAGE) \
		-f images/freeride.Dockerfile -t freeride:$(TAG) .
	$(BUILDER) build --build-arg BASE_IMAGE=$(WORKLOADS_BASE_IMAGE) \
		-f images/workloads.Dockerfile -t freeride-workloads:$(TAG) .

push:
	$(if $(REGISTRY),,$(error Say where to push: make push REGISTRY=registry.example.com/team))
	$(MAKE) images
	for image in $(IMAGES); do \
		$(BUILDER) tag $$image:$(TAG) $(REGISTRY)/$$image:$(TAG) && \
		$(BUILDER) push $(REGISTRY)/$$image:$(TAG) || exit 1; \
	done
