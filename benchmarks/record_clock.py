"""Runs `freeride bench`, and records GPU 0's clock, power and temperature beside the programs' own traces.

    python benchmarks/record_clock.py FOLDER freeride bench --mode imperative --nccl-receive

FOLDER gets `nvml.jsonl` and a copy of each trace, all timed by CLOCK_MONOTONIC.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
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


def main(folder, command):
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


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
