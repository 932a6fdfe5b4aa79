# A trainer's image as users have it: without the SDK, and with its own PYTHONPATH, sitecustomize and LD_PRELOAD.
# The harness gathers the context.
ARG BASE_IMAGE

FROM ${BASE_IMAGE} AS driver
RUN command -v cc || (apt-get update -qq && apt-get install -y -qq --no-install-recommends gcc libc6-dev)
COPY stand_in_*.c /
RUN cc -shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1 -o /libcuda.so.1 /stand_in_driver.c

FROM ${BASE_IMAGE}
# Empty for pods that mount torch at /packages.
ARG TORCH
COPY app /app
COPY programs /programs
COPY --from=driver /libcuda.so.1 /stand-in/
RUN { [ -z "$TORCH" ] || python3 -m pip install --quiet --no-cache-dir --target /packages "$TORCH" numpy; } \
    && { command -v python || ln -s "$(command -v python3)" /usr/bin/python; } \
    && touch /app/sitecustomize.py \
    && useradd --no-log-init --key UID_MAX=65532 --uid 65532 --home-dir /tmp trainer
ENV PYTHONPATH=/app:/packages LD_PRELOAD=libanl.so.1 PYTHONUNBUFFERED=1
USER 65532:65532
WORKDIR /tmp
