"""The part of the sidecar that faces the kubelet and the API server."""
