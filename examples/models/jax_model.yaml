# Trains a small transformer on corpus.txt with JAX, which takes three quarters of gpuMemory at its start.
apiVersion: freeride.dev/v1alpha1
kind: SideTask
metadata:
  name: jax-model
spec:
  gpuMemory: 16Gi
  checkpoint: {path: /data/checkpoints, interval: 5m}
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: task
          command: [python, /examples/jax_model.py]
          args: [--text=/data/corpus.txt, --output=/data/weights.npz]
          image: freeride-examples
          resources:
            limits: {memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: examples}
