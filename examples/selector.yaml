# Harvests pods that something else runs: here a StatefulSet, and likewise a JobSet or a TrainJob.
apiVersion: freeride.dev/v1alpha1
kind: PipelineTrainingJob
metadata:
  name: llm
spec:
  selector:
    matchLabels: {app: llm}
---
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: llm}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: llm
spec:
  replicas: 2
  serviceName: llm
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: llm}
  template:
    metadata:
      labels: {app: llm}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        # NCCL needs more than the 64 MiB of /dev/shm that a pod has.
        - name: shm
          emptyDir: {medium: Memory}
      containers:
        - name: trainer
          command: [torchrun, --nnodes=2, --master-addr=llm-0.llm, -m, freeride_workloads.gpt]
          args: [--iterations=0]
          env:
            # Hooks the trainer, with the node's SDK if the image has none.
            - {name: FREERIDE_AUTO_ATTACH, value: "1"}
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          resources:
            limits:
              nvidia.com/gpu: 1 # freeride.dev/cpu-device on the cpu back end
              freeride.dev/link: 1
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          image: freeride-workloads:0.1.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
