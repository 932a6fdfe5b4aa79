# Tries 3 learning rates by 2 widths, 3 at a time, on a generated regression problem.
# Each trial writes its validation loss to /work/results/INDEX.json.
apiVersion: freeride.dev/v1alpha1
kind: SideTask
metadata:
  name: sweep
spec:
  completions: 6
  parallelism: 3
  gpuMemory: 2Gi
  checkpoint: {path: /work/checkpoints, interval: 1m}
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: task
          command: [python, /program/sweep.py]
          args: [--output=/work/results]
          image: freeride-workloads:0.1.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: program, mountPath: /program}
            - {name: work, mountPath: /work}
      volumes:
        - name: program
          configMap: {name: sweep}
        - name: work
          persistentVolumeClaim: {claimName: sweep}
---
# An evicted pod may continue on another node, so every node must be able to mount this.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sweep
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sweep
data:
  sweep.py: |
    import argparse
    import itertools
    import json
    import os
    from pathlib import Path

    import torch
    from torch import nn

    import freeride

    GRID = list(itertools.product([1e-2, 1e-3, 1e-4], [64, 256]))


    class Trial(freeride.SideTask):
        def __init__(self, index, steps, output):
            self.rate, self.width = GRID[index]
            self.total_steps, self.done = steps, 0
            self.result = output / f"{index}.json"

        def create(self):
            torch.manual_seed(0)
            self.model = nn.Sequential(nn.Linear(8, self.width), nn.GELU(), nn.Linear(self.width, 1))

        def init(self, device):
            self.device = device
            self.optimizer = torch.optim.Adam(self.model.to(device).parameters(), lr=self.rate)

        def loss(self, seed):
            # A batch follows from its seed, so a resumed trial sees the data that an undisturbed one would.
            inputs = torch.randn(512, 8, generator=torch.Generator().manual_seed(seed)).to(self.device)
            return nn.functional.mse_loss(self.model(inputs), inputs.sin().sum(dim=1, keepdim=True))

        def step(self):
            if self.done < self.total_steps:
                self.done += 1
                self.optimizer.zero_grad()
                self.loss(seed=self.done).backward()
                self.optimizer.step()
                return True
            result = {"rate": self.rate, "width": self.width, "loss": self.loss(seed=0).item()}
            self.result.parent.mkdir(parents=True, exist_ok=True)
            self.result.write_text(json.dumps(result))
            print(result)
            return False

        def save(self, path):
            torch.save((self.done, self.model.state_dict(), self.optimizer.state_dict()), path)

        def load(self, path):
            self.done, model, optimizer = torch.load(path, map_location=self.device)
            self.model.load_state_dict(model)
            self.optimizer.load_state_dict(optimizer)


    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    freeride.run(Trial(int(os.environ.get("JOB_COMPLETION_INDEX", 0)), options.steps, options.output))
