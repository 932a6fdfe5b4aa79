"""Kills the sidecar in mid-bubble on a real GPU, and compares the trainer with an undisturbed run.

The sidecar is `freeride run`, the side task is PageRank unchanged, and the trainer's waits are deferred.
"""

import argparse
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


def iterations_ms(records):
    times = [(b["began_ns"] - a["began_ns"]) / 1e6 for a, b in pairwise(records)]
    return {"median": statistics.median(times), "most": max(times), "each": times}


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trainer, side, alone = (Trace(folder / each) for each in ("trainer", "side", "alone"))
        command = [sys.executable, __file__, "--train", name]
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
        late_steps = len(side.records()) - steps
        # Waits long before the kill bear on neither the losses nor the pace after it.
        subprocess.run([*command, "alone", str(len(records)), str(hit - 8)], check=True)
        losses, undisturbed = ([record["loss"] for record in each] for each in (records, alone.records()))
        return {
            "killed_ms_into_bubble": (killed_ns - records[hit]["opened_ns"]) / 1e6,
            "side_steps_after_that_bubble": late_steps,
            "side_task_gone_after_seconds": gone_ns and (gone_ns - killed_ns) / 1e9,
            "iterations_ms_from_the_kill_on": iterations_ms(records[hit:]),
            "iterations_ms_undisturbed": iterations_ms(alone.records()[hit:]),
            "losses": len(losses),
            "losses_are_identical": losses == undisturbed,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--train", nargs="+", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.train:
        train(*settings.train)
        return
    found = measure()
    print(text := json.dumps(found))
    if settings.json:
        settings.json.write_text(text + "\n")
    sys.exit(not (found["losses_are_identical"] and found["side_task_gone_after_seconds"]))


if __name__ == "__main__":
    main()
