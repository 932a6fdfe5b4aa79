"""A trainer that works for SECONDS and waits for 40 ms, and runs the Python that appears in FOLDER/do."""

import sys
import time
from pathlib import Path

import torch

import freeride

folder, held = Path(sys.argv[1]), []
torch.zeros(1, device="cuda")


def take(gibibytes):
    held.append(torch.empty(int(gibibytes * 2**30), dtype=torch.uint8, device="cuda"))


with (folder / "bubbles").open("w", buffering=1) as log:
    while True:
        time.sleep(float(sys.argv[2]))
        opened_ns = time.monotonic_ns()
        with freeride.bubble("recv"):
            time.sleep(0.04)
        print(opened_ns, time.monotonic_ns(), file=log)
        freeride.end_iteration()
        if (folder / "do").exists():
            exec((folder / "do").read_text())
            (folder / "do").unlink()
