# The product's image, with light programs for the tests to run and stand-ins for NVIDIA's parts.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY programs /programs
COPY nvidia /nvidia
ENV PYTHONPATH=/nvidia LD_PRELOAD=libanl.so.1
