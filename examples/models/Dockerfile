# The programs of this folder. BASE_IMAGE is your build of freeride-workloads, which has torch and the SDK.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
USER 0
RUN python3 -m pip --python /opt/freeride-venv install --quiet --no-cache-dir \
    'transformers>=5.17,<6' 'peft>=0.18' 'jax[cuda13]>=0.10'
COPY *.py /examples/
USER 65532:65532
