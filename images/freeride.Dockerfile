# The operator, the sidecar, the warden, the link's plugin and the MPS daemon's supervisor.
# BASE_IMAGE needs Python 3.11 or newer with pip 22.3 or newer, and apt unless it has a C compiler.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
RUN command -v cc || (apt-get update -qq && apt-get install -y -qq --no-install-recommends gcc libc6-dev)
COPY . /source
RUN python3 -m venv --without-pip /opt/freeride-venv \
    && python3 -m pip --python /opt/freeride-venv install --quiet --no-cache-dir --no-compile \
        --constraint /source/images/constraints.txt '/source[operator,sidecar]' \
    && test "$(find /opt/freeride-venv -name 'libfreeride_*.so' | wc -l)" = 3  # the gate, the observer and the loader
# The root is read-only at run time, so compile now; but only what is used, which is a small part.
RUN /opt/freeride-venv/bin/python -c 'import freeride_operator.__main__, kubernetes.config, \
    freeride_sidecar.cluster.__main__, freeride_sidecar.warden'

FROM ${BASE_IMAGE}
RUN useradd --no-log-init --key UID_MAX=65532 --uid 65532 --home-dir /tmp freeride
COPY --from=build /opt/freeride-venv /opt/freeride-venv
# CUDA base images ask for every GPU; the chart gives them only to the pods that need them.
ENV PATH=/opt/freeride-venv/bin:$PATH PYTHONUNBUFFERED=1 NVIDIA_VISIBLE_DEVICES=void
USER 65532:65532
