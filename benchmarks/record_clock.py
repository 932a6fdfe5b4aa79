"""Runs `freeride bench`, and records GPU 0's clock, power and temperature beside the programs' own traces.

    python benchmarks/record_clock.py FOLDER freeride bench --mode imperative --nccl-receive

FOLDER gets `nvml.jsonl` and a copy of each trace, all timed by CLOCK_MONOTONIC, and `clock.json`, which sets
each iteration's compute time beside its mean clock. Without a command, it makes only that from the others.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import pynvml

PERIOD_SECONDS = 0.02


def sample(handle):
    at_ns = time.monotonic_ns()
    sm_mhz = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
    return {
        "at_ns": at_ns,
        "sm_mhz": sm_mhz,
        "call_ns": time.monotonic_ns() - at_ns,
        "milliwatts": pynvml.nvmlDeviceGetPowerUsage(handle),
        "celsius": pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
    }


def record(folder, command):
    folder.mkdir(parents=True, exist_ok=True)
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    traces = {}  # kept open, since the bench deletes them as it ends
    with subprocess.Popen(command) as bench, (folder / "nvml.jsonl").open("w", buffering=1) as samples:
        while bench.poll() is None:
            for path in Path(tempfile.gettempdir()).glob("freeride-*/*.jsonl"):
                if path not in traces:
                    traces[path] = path.open("rb")
            for _ in range(25):
                print(json.dumps(sample(handle)), file=samples)
                time.sleep(PERIOD_SECONDS)
    for path, trace in traces.items():
        with trace, (folder / f"{path.parent.name}-{path.name}").open("wb") as copy:
            shutil.copyfileobj(trace, copy)
    return bench.returncode


def noise(values):
    """One value's relative standard deviation, from the median step between neighbours."""
    return statistics.median(abs(later / earlier - 1) for earlier, later in pairwise(values)) / 0.954


def summarize(folder):
    def read(path):
        return [json.loads(line) for line in path.read_text().splitlines()]

    samples, columns = read(folder / "nvml.jsonl"), {"busy_ns": [], "sm_mhz": [], "celsius": []}
    for iteration in read(next(folder.glob("*-trainer.jsonl"))):
        spans = iteration["compute"]
        within = [each for each in samples if any(start <= each["at_ns"] < end for start, end in spans)]
        if within and "calibrating" not in iteration:
            columns["busy_ns"].append(sum(end - start for start, end in spans))
            for name in ("sm_mhz", "celsius"):
                columns[name].append(round(statistics.fmean(each[name] for each in within), 1))
    changes_ns = [new["at_ns"] for old, new in pairwise(samples) if new["sm_mhz"] != old["sm_mhz"]]
    figures = {
        "clock_update_ns": statistics.median(later - earlier for earlier, later in pairwise(changes_ns)),
        "busy_noise": noise(columns["busy_ns"]),
        "clock_noise": noise(columns["sm_mhz"]),
    }
    (folder / "clock.json").write_text(json.dumps(figures | columns) + "\n")
    print(figures)


if __name__ == "__main__":
    folder, command = Path(sys.argv[1]), sys.argv[2:]
    if command and (status := record(folder, command)):
        sys.exit(status)
    summarize(folder)
