# ResNet18 trains on generated images, in the bubbles of any job of this namespace.
apiVersion: freeride.dev/v1alpha1
kind: SideTask
metadata:
  name: resnet18
spec:
  # With no gpuMemory, the task is profiled in its first bubbles.
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: task
          command: [python, -m, freeride_workloads.resnet18]
          args: [--steps=200]
          image: freeride-workloads:0.1.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
