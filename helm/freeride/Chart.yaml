apiVersion: v2
name: freeride
description: Run other GPU work in the bubbles of pipeline-parallel training
type: application
# `make version` writes these two from pyproject.toml.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, training, pipeline-parallelism, mps]
