"""An unchanged trainer that takes all of the GPU but LEFT MiB at random moments: FOLDER JUMPS LEFT.

It jumps once FOLDER/jump exists, and writes what it saw to FOLDER/jumps.
"""

import json
import random
import sys
import time
from pathlib import Path

import torch

folder, jumps, left_bytes = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) << 20
matrix, chance = torch.ones(4096, 4096, device="cuda", dtype=torch.bfloat16), random.Random(0)


def train(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        for _ in range(20):
            matrix @ matrix
        torch.cuda.synchronize()
        time.sleep(max(min(0.06, until - time.monotonic()), 0))


train(0.1)
matrix[0].fill_(1)
alone_bytes = torch.cuda.mem_get_info()[0]
while not (folder / "jump").exists():
    train(0.06)
seen = {"failed": 0, "waits_ms": [], "free_less_alone_mib": []}
for _ in range(jumps):
    train(chance.uniform(0.02, 0.3))
    seen["free_less_alone_mib"].append((torch.cuda.mem_get_info()[0] - alone_bytes) >> 20)
    began = time.monotonic()
    try:
        taken = torch.empty((alone_bytes - left_bytes) // 2, dtype=torch.bfloat16, device="cuda")
        seen["waits_ms"].append(round((time.monotonic() - began) * 1e3))
        taken[-(1 << 30) :].fill_(1)
        del taken
    except torch.OutOfMemoryError:
        seen["failed"] += 1
    torch.cuda.empty_cache()
(folder / "next").write_text(json.dumps(seen))
(folder / "next").rename(folder / "jumps")
while True:
    train(1)
