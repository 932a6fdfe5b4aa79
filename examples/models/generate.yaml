# Offline inference: a language model answers each line of prompts.txt.
apiVersion: freeride.dev/v1alpha1
kind: SideTask
metadata:
  name: generate
spec:
  gpuMemory: 12Gi
  checkpoint: {path: /data/checkpoints, interval: 5m}
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: task
          command: [python, /examples/generate.py]
          args: [--prompts=/data/prompts.txt, --output=/data/answers.jsonl]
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
