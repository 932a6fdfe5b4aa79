"""The kubelet's gRPC interfaces: device plugins and PodResources."""
