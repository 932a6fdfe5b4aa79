# The SDK, the reference trainer and the side tasks that examples/ run.
# BASE_IMAGE needs Python 3.11 or newer with pip 22.3 or newer. A torch that it already has is kept,
# and must be 2.11 or newer.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

# Empty leaves torch out, for pods that mount it.
ARG EXTRAS=workloads
COPY . /source
# Our pins belong to one torch, so the base's own torch takes the place of them all.
RUN python3 -m pip list --format=freeze | grep '^torch==' >/source/constraints.txt \
    || cp /source/images/constraints.txt /source/constraints.txt
RUN python3 -m venv --without-pip --system-site-packages /opt/freeride-venv \
    && python3 -m pip --python /opt/freeride-venv install --quiet --no-cache-dir \
        --constraint /source/constraints.txt "/source${EXTRAS:+[$EXTRAS]}" \
    && printf '#!/bin/sh\nexec /opt/freeride-venv/bin/python -m torch.distributed.run "$@"\n' \
        >/opt/freeride-venv/bin/torchrun \
    && chmod +x /opt/freeride-venv/bin/torchrun \
    && rm -r /source \
    && useradd --no-log-init --key UID_MAX=65532 --uid 65532 --home-dir /tmp freeride

ENV PATH=/opt/freeride-venv/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
WORKDIR /tmp
