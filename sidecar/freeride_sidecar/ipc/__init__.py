"""The socket and the shared pages through which trainers and side tasks reach the sidecar."""
