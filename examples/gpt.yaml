# A two-stage GPT that trains until it is deleted, with its bubbles on offer.
apiVersion: freeride.dev/v1alpha1
kind: PipelineTrainingJob
metadata:
  name: gpt
spec:
  workers: 2
  harvest:
    maxSlowdownPercent: 1
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          # torchrun finds its peers in the PET_* variables that the operator sets.
          command: [torchrun, -m, freeride_workloads.gpt]
          args: [--iterations=0]
          image: freeride-workloads:0.1.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
