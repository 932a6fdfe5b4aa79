# For GKE's own driver installer and device plugin. With the GPU Operator on GKE, only gateDir is needed.

nodeSelector:
  cloud.google.com/gke-gpu: "true"

nvidia:
  driverRoot: /home/kubernetes/bin/nvidia
  # Container-Optimized OS mounts /var noexec.
  gateDir: /home/kubernetes/bin/freeride
