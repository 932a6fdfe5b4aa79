"""Kubernetes' own objects, each cut down to what the planners need. Pure."""
