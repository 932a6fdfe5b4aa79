"""Kills the sidecar in mid-bubble on a real GPU, and compares the trainer with an undisturbed run.

The sidecar is `freeride run`, the side task is PageRank unchanged, and the trainer's waits are deferred.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from freeride_cli.bench.traces import Trace
from freeride_sidecar.host import processes

WAIT_NS = 80_000_000
SECONDS_AFTER = 7  # the warden evicts the side task after five


def train(folder, name, iterations, first_wait=0):
    import torch

    import freeride

    torch.manual_seed(0)
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(2048, 2048), torch.nn.LayerNorm(2048))]
    model, data = torch.nn.Sequential(*layers).cuda(), torch.randn(8192, 2048).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with open(f"{folder}/{name}", "a", buffering=1) as log:
        for iteration in range(int(iterations)):
            began_ns = time.monotonic_ns()
            loss = (model(data) - data).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            record = {"loss": loss.item(), "began_ns": began_ns, "opened_ns": time.monotonic_ns()}
            print(json.dumps(record), file=log)
            until_ns = record["opened_ns"] + WAIT_NS * (iteration >= int(first_wait))
            with freeride.bubble("recv", deferrable=True):
                time.sleep(max(until_ns - time.monotonic_ns(), 0) / 1e9)
            freeride.end_iteration()
            if os.path.exists(f"{folder}/{name}.stop"):
                break


def await_side_work_in_mid_bubble(run, trainer, side):
    give_up_at = time.monotonic() + 60
    steps = 0
    while run.poll() is None and time.monotonic() < give_up_at:
        before, steps = steps, len(side.records())
        if steps > before > 20 and time.monotonic_ns() < trainer.records()[-1]["opened_ns"] + WAIT_NS // 2:
            return
        time.sleep(0.002)
    sys.exit("the side task was never seen to work")


def describe(label, records):
    times = [(b["began_ns"] - a["began_ns"]) / 1e6 for a, b in pairwise(records)]
    print(
        f"{label}: {len(times)} iterations, median {statistics.median(times):.2f} ms, most {max(times):.2f}"
    )
    return times


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trainer, side, alone = (Trace(folder / each) for each in ("trainer", "side", "alone"))
        command = [sys.executable, __file__, "train", name]
        task = f"{sys.executable} -m freeride_workloads.pagerank --plain --steps 0 --trace {side.path}"
        arguments = ["--train", shlex.join([*command, "trainer", "2000"])]
        arguments += ["--side", f"echo $$ > {folder}/pid; exec {task}", "--max-slowdown-percent", "50"]
        run = subprocess.Popen([sys.executable, "-m", "freeride_cli", "run", *arguments])
        try:
            await_side_work_in_mid_bubble(run, trainer, side)
            run.kill()
            killed_ns, pid, gone_ns = time.monotonic_ns(), int((folder / "pid").read_text()), None
            time.sleep(WAIT_NS / 1e9)
            steps = len(side.records())
            while time.monotonic_ns() < killed_ns + SECONDS_AFTER * 1e9:
                gone_ns = gone_ns or (None if processes.describe(pid) else time.monotonic_ns())
                time.sleep(0.05)
        finally:
            (folder / "trainer.stop").touch()
            run.wait()
            time.sleep(0.5)
        records = trainer.records()
        hit = max(index for index, record in enumerate(records) if record["opened_ns"] < killed_ns)
        into_ns = killed_ns - records[hit]["opened_ns"]
        print(f"killed {into_ns / 1e6:.0f} ms into a bubble of {WAIT_NS / 1e6:.0f}")
        late = len(side.records()) - steps
        fate = f"was gone after {(gone_ns - killed_ns) / 1e9:.1f} s" if gone_ns else "is still there"
        print(f"the side task ended {late} more steps after that bubble, and {fate}")
        times = describe("from the kill on", records[hit:])
        print("the first of them (ms):", *(f"{each:.2f}" for each in times[:4]), flush=True)

        # Waits long before the kill bear on neither the losses nor the pace after it.
        subprocess.run([*command, "alone", str(len(records)), str(hit - 8)], check=True)
        describe("undisturbed", alone.records()[hit:])
        same = [record["loss"] for record in records] == [record["loss"] for record in alone.records()]
        print(f"all {len(records)} losses are identical" if same else "THE LOSSES DIFFER")
        sys.exit(not (same and gone_ns))


if __name__ == "__main__":
    role, *arguments = sys.argv[1:] or ["main"]
    {"main": main, "train": train}[role](*arguments)
