# Fine-tunes a language model on corpus.txt with LoRA.
apiVersion: freeride.dev/v1alpha1
kind: SideTask
metadata:
  name: lora
spec:
  gpuMemory: 24Gi
  checkpoint: {path: /data/checkpoints, interval: 5m}
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: task
          command: [python, /examples/lora.py]
          args: [--text=/data/corpus.txt, --output=/data/adapter]
          image: freeride-examples
          env:
            - {name: HF_HOME, value: /data/models}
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
