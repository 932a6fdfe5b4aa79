# Embeds the lines of a text in 8 shards, 4 at a time. Each batch becomes a file in /work/embeddings.
# The encoder is untrained and the default text is Python's help topics: put your own in their place.
apiVersion: freeride.dev/v1alpha1
kind: SideTask
metadata:
  name: embedding
spec:
  completions: 8
  parallelism: 4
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
          command: [python, /program/embedding.py]
          args: [--shards=8, --output=/work/embeddings]
          image: freeride-workloads:0.1.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: program, mountPath: /program}
            - {name: work, mountPath: /work}
      volumes:
        - name: program
          configMap: {name: embedding}
        - name: work
          persistentVolumeClaim: {claimName: embedding}
---
# An evicted pod may continue on another node, so every node must be able to mount this.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: embedding
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: embedding
data:
  embedding.py: |
    import argparse
    import os
    from pathlib import Path
    from pydoc_data.topics import topics

    import torch

    import freeride

    BATCH, LENGTH, WIDTH = 64, 80, 64

    parser = argparse.ArgumentParser()
    parser.add_argument("--text", type=Path)
    parser.add_argument("--shards", type=int, required=True)
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    text = options.text.read_text("utf-8-sig") if options.text else "\n".join(topics.values())
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    shard = int(os.environ.get("JOB_COMPLETION_INDEX", 0))
    mine = lines[shard :: options.shards]

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = torch.nn.TransformerEncoderLayer(WIDTH, nhead=4, dim_feedforward=4 * WIDTH, batch_first=True)
    encoder = torch.nn.Sequential(torch.nn.Embedding(256, WIDTH), layer).to(device).eval()

    # The loop has no state but its position, so resume=True is all that it needs to survive an eviction.
    for start in freeride.steps(range(0, len(mine), BATCH), resume=True):
        numbers, batch = zip(*mine[start : start + BATCH])
        tokens = torch.tensor([list(line.encode()[:LENGTH].ljust(LENGTH)) for line in batch], device=device)
        with torch.no_grad():
            vectors = encoder(tokens).mean(dim=1).cpu()
        torch.save({"lines": numbers, "vectors": vectors}, options.output / f"{shard}-{start:09d}.pt")
