"""A trainer that works and waits by turns, and runs the Python statements that appear in FOLDER/do."""

import sys
import time
from pathlib import Path

import torch

import freeride

folder, work_seconds, wait_seconds, held = Path(sys.argv[1]), *map(float, sys.argv[2:]), []
torch.zeros(1, device="cuda")


def take(gibibytes):
    held.append(torch.empty(int(gibibytes * 2**30), dtype=torch.uint8, device="cuda"))


with (folder / "bubbles").open("w", buffering=1) as log:
    while True:
        time.sleep(work_seconds)
        opened_ns = time.monotonic_ns()
        with freeride.bubble("recv"):
            time.sleep(wait_seconds)
        print(opened_ns, time.monotonic_ns(), file=log)
        freeride.end_iteration()
        if (folder / "do").exists():
            exec((folder / "do").read_text())
            (folder / "do").unlink()
