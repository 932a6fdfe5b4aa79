"""An unchanged trainer that at random moments grows by SIZE MiB, to all but LEFT: FOLDER JUMPS SIZE LEFT.

It jumps once FOLDER/jump exists, and writes what it saw to FOLDER/jumps.
"""

import json
import random
import sys
import time
from pathlib import Path

import torch

folder, jumps = Path(sys.argv[1]), int(sys.argv[2])
size_bytes, left_bytes = (int(each) << 20 for each in sys.argv[3:])
matrix, chance = torch.ones(4096, 4096, device="cuda", dtype=torch.bfloat16), random.Random(0)


def train(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        for _ in range(20):
            matrix @ matrix
        torch.cuda.synchronize()
        time.sleep(max(min(0.06, until - time.monotonic()), 0))


def take(amount_bytes):
    return torch.empty(max(amount_bytes, 0) // 2, dtype=torch.bfloat16, device="cuda")


def jump(amount_bytes):
    """How many milliseconds the allocation took."""
    began = time.monotonic()
    taken = take(amount_bytes)
    waited_ms = round((time.monotonic() - began) * 1e3, 1)
    taken[-(1 << 30) :].fill_(1)
    del taken
    torch.cuda.empty_cache()
    return waited_ms


train(0.1)
matrix[0].fill_(1)
seen = {"failed": 0, "waits_ms": [], "free_less_alone_mib": []}
size_bytes = min(size_bytes, torch.cuda.mem_get_info()[0] - left_bytes)
# Before the rest is taken, so that the sidecar learns no peak from these.
seen["alone_waits_ms"] = [jump(size_bytes) for _ in range(5)]
weights = take(torch.cuda.mem_get_info()[0] - size_bytes - left_bytes)
alone_bytes = torch.cuda.mem_get_info()[0]
(folder / "grown").touch()
while not (folder / "jump").exists():
    train(0.06)
for _ in range(jumps):
    train(chance.uniform(0.05, 0.25))
    seen["free_less_alone_mib"].append((torch.cuda.mem_get_info()[0] - alone_bytes) >> 20)
    try:
        seen["waits_ms"].append(jump(size_bytes))
    except torch.OutOfMemoryError:
        seen["failed"] += 1
(folder / "next").write_text(json.dumps(seen))
(folder / "next").rename(folder / "jumps")
while True:
    train(1)
