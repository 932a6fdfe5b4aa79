"""Trains a small transformer once the given file exists, and prints what a step and an allocation take."""

import json
import statistics
import sys
import time
from pathlib import Path

import torch


def median_ms(work, count):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


def step():
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()


def allocate():
    torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()


torch.optim.SGD([torch.zeros(1)])  # its imports take seconds, and need no GPU
while not Path(sys.argv[1]).exists():
    time.sleep(0.02)
with torch.device("cuda"):
    layers = [torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(2)]
    model, data = torch.nn.Sequential(*layers).bfloat16(), torch.randn(32, 512, 1024).bfloat16()
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
step()
warm_at = time.monotonic() + 1.5  # by when the clock has settled, and the host's memory is pinned
while time.monotonic() < warm_at:
    median_ms(step, 10)
step_ms = median_ms(step, 200)
torch.cuda.empty_cache()
print(json.dumps({"step_ms": step_ms, "gib_allocation_ms": median_ms(allocate, 20)}))
