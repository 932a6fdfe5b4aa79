# The examples' inputs, results, checkpoints and downloaded models.
# An evicted pod may continue on another node, so every node must be able to mount this.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: examples
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
