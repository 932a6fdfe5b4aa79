import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from freeride.gate import observer_path
from tests.gate.listener import Listener

PROGRAMS = Path(__file__).with_name("programs")
KINDS = ("eager", "streams", "graphs", "jax", "cupy", "nvcc")
ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_FLAGS": "--xla_gpu_autotune_level=0"}
MS = 1e6


def command_for(kind, folder):
    if kind != "nvcc":
        return [sys.executable, PROGRAMS / "observed.py", kind]
    options = ["-arch=native", "--default-stream", "per-thread", "-o", folder / "program"]
    subprocess.run(["nvcc", *options, PROGRAMS / "observed.cu"], check=True)
    return [folder / "program"]


def run(kind, observed, folder):
    folder.mkdir()
    environment = os.environ | ENVIRONMENT
    environment |= (
        {"LD_PRELOAD": str(observer_path()), "FREERIDE_SOCKET": str(folder / "s")} if observed else {}
    )
    command, listener = command_for(kind, folder), Listener(folder / "s")
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    finally:
        listener.close()
    if done.returncode:
        print(f"{kind}, {observed=}: status {done.returncode}\n{done.stdout[-200:]}\n{done.stderr[-900:]}")
        return None
    return json.loads(done.stdout) | {"idle": listener.idle_periods(), "hellos": listener.hellos}


def judge(kind, plain, observed):
    """What is wrong. A round's work has surely not ended until shortly before the program sees that."""
    if plain is None or observed is None:
        return ["it failed"]
    idle = [(opened, closed or 1 << 62) for opened, closed in observed["idle"]]
    late_ms, missed, false = [], [], []
    for number, (queued, ended, slept) in enumerate(observed["rounds"]):
        covering = [opened for opened, closed in idle if opened < ended + 10 * MS and closed >= slept]
        late_ms += [(opened - ended) / MS for opened in covering]
        missed += [] if covering else [number]
        overlap_ms = max(
            [(min(closed, ended) - max(opened, queued)) / MS for opened, closed in idle], default=0
        )
        false += [(number, round(overlap_ms, 1))] if overlap_ms > 2 else []
    work_ms = statistics.median((ended - queued) / MS for queued, ended, _ in observed["rounds"])
    print(
        f"{kind}: {[hello['gpu'] for hello in observed['hellos']]};",
        f"results {plain['result']} {observed['result']};",
        f"work {work_ms:.0f} ms a round; {len(idle)} idle periods;",
        f"sleeps missed {missed}; idle during work {false};",
        f"opened after the work's end by (ms) {sorted(round(each, 1) for each in late_ms)}",
    )
    faults = {
        "another result": plain["result"] != observed["result"],
        "sleeps missed": len(missed) > 1,
        "idle during work": false,
        "late": late_ms and statistics.median(late_ms) > 2,
    }
    return [fault for fault, found in faults.items() if found]


def test_an_observed_trainer_is_idle_in_its_sleeps_alone_and_computes_the_same(tmp_path):
    with ThreadPoolExecutor(2 * len(KINDS)) as pool:
        runs = {k: [pool.submit(run, k, o, tmp_path / f"{k}{o}") for o in (0, 1)] for k in KINDS}
    faults = {kind: judge(kind, *(each.result() for each in both)) for kind, both in runs.items()}
    assert faults == {kind: [] for kind in KINDS}
