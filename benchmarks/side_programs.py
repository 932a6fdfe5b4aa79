"""Measures the programs of benchmarks/programs with `freeride bench --side`, and holds them to our targets.

    python benchmarks/side_programs.py --json programs.json

It needs a GPU of 80 GB, transformers, peft, JAX and Triton, and downloads nothing. Options that it does not
know go to `freeride bench`. The status is 1 if a target is missed.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
KINDS = ("decoding", "graph_training", "jax_training", "cudnn_resnet", "embedding", "triton_products", "lora")
COMMANDS = {kind: f"python benchmarks/programs/{kind}.py" for kind in KINDS}
# Their autotuners choose among kernels that round differently, so even two runs alone may differ.
TOLERANCES = {"jax_training": 1e-3, "cudnn_resnet": 1e-3}
MEAN_YIELD, LEAST_YIELD = 0.80, 0.65
# One harvest, since most of a trial is the guard's settling, which begins again as a long start-up ends.
BENCH = "--trainer pipeline --gpu-memory 30Gi --settle 29 --repeats 1 --iterations 20 --baseline-iterations 4"
PATIENCE_SECONDS = 75
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def warm_up(command):
    """Fills the host's caches, or the run alone would start more slowly than the one beside the trainer."""
    environment = ENVIRONMENT | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # they all run at once
    limited = ["timeout", str(2 * PATIENCE_SECONDS), "sh", "-c", f"exec {command} --steps 10"]
    ran = subprocess.run(limited, cwd=ROOT, env=environment, capture_output=True, text=True)
    return {"status": ran.returncode, "lines": ran.stdout.splitlines(), "errors": ran.stderr[-2000:]}


def bench(commands, options, seconds):
    """What `freeride bench` writes. Out of time, it is asked to stop, and ends its side task cleanly."""
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.json")
        command = [sys.executable, "-u", "-m", "freeride_cli", "bench", *BENCH.split()]
        command += [
            f"--patience={PATIENCE_SECONDS}s",
            f"--plot={folder}/rows.png",
            *options,
            f"--json={rows}",
        ]
        command += [f"--side={each}" for each in commands]
        with subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT) as process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            process.terminate()
        return json.loads(rows.read_text()) if rows.exists() else {"rows": []}


def first_step_limit_seconds(row):
    return 2 * row["alone_first_step_seconds"] / row["bubble_share"]


def misses_of(kind, row, budget):
    """The targets that one program's row misses, in words."""
    difference = row["greatest_difference"]
    if row["note"]:
        yield row["note"]
    if row["yield"] < LEAST_YIELD:
        yield f"its yield is under {LEAST_YIELD:.0%}"
    if row["slowdown"] - 2 * row["slowdown_error"] > budget:
        yield "its slowdown is over the budget, by more than two standard errors"
    if row["first_step_seconds"] > first_step_limit_seconds(row):
        yield "its first step is late"
    if difference is None or difference > TOLERANCES.get(kind, 0):
        yield "its results are not those of a run alone"


def judge(result, kinds):
    """The means of the programs that were measured, and every target that was missed."""
    by_command = {row["task"]: row for row in result["rows"]}
    rows = {kind: by_command[COMMANDS[kind]] for kind in kinds if COMMANDS[kind] in by_command}
    misses = [f"{kind}: it was not measured" for kind in kinds if kind not in rows]
    if not rows:
        return {"misses": misses}
    budget = result["max_slowdown"]
    misses += [f"{kind}: {miss}" for kind, row in rows.items() for miss in misses_of(kind, row, budget)]
    mean_yield, slowdown = (statistics.fmean(row[x] for row in rows.values()) for x in ("yield", "slowdown"))
    if mean_yield < MEAN_YIELD:
        misses.append(f"the mean yield is under {MEAN_YIELD:.0%}")
    if slowdown > budget:
        misses.append("the mean slowdown is over the budget")
    error = math.hypot(*(row["slowdown_error"] for row in rows.values())) / len(rows)
    return {"mean_yield": mean_yield, "mean_slowdown": slowdown, "slowdown_error": error, "misses": misses}


def describe(row):
    return (
        f"{row['task']}:\n  yield {row['yield']:.0%} at {row['slowdown']:.2%};"
        f" a step of {row['alone_step_seconds'] * 1e3:.1f} ms;"
        f" the first after {row['first_step_seconds']:.1f} s, of {first_step_limit_seconds(row):.1f} allowed;"
        f" {row['equal_lines']} of {row['compared_lines']} results are equal,"
        f" and the greatest difference is {row['greatest_difference']}"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--json", type=argparse.FileType("w"), required=True)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seconds", type=float, default=3600, help="then it stops, with the rows so far")
    settings, options = parser.parse_known_args(arguments)
    began, kinds = time.monotonic(), list(dict.fromkeys(settings.only))

    with ThreadPoolExecutor(len(kinds)) as pool:
        warm_ups = dict(zip(kinds, pool.map(warm_up, map(COMMANDS.get, kinds)), strict=True))
    print(f"Warming up took {time.monotonic() - began:.0f} s.", flush=True)
    for kind, ran in warm_ups.items():
        if ran["status"]:
            print(f"{kind} fails even alone, with status {ran['status']}:\n{ran['errors']}", flush=True)
    commands = [COMMANDS[kind] for kind in kinds if not warm_ups[kind]["status"]]
    result = (
        bench(commands, options, began + settings.seconds - time.monotonic()) if commands else {"rows": []}
    )

    verdict = judge(result, kinds)
    with settings.json as file:
        extras = {"warm_ups": warm_ups, "seconds": time.monotonic() - began, "verdict": verdict}
        print(json.dumps(result | extras, indent=1), file=file)
    print(*map(describe, result["rows"]), json.dumps(verdict, indent=1), sep="\n")
    return int(bool(verdict["misses"]))


if __name__ == "__main__":
    sys.exit(main())
