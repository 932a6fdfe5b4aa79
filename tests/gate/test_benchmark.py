"""benchmarks/side_programs.py, with the real bench, sidecar and gate on stand-ins for NVIDIA's parts."""

import json
import os
import shlex
from pathlib import Path

import pytest

import freeride.gate
from benchmarks import side_programs
from tests.gate import gpu

STAND_INS = Path(__file__).parents[1] / "faults/stand_ins"
# It makes itself known to the stand-ins for NVML and MPS, and counts on from the memory that it sees.
PROGRAM = """
import itertools, pathlib
pathlib.Path(os.environ["STAND_IN_GPU"], "users", str(os.getpid())).write_text(str(100 << 20))
if mps := os.environ.get("CUDA_MPS_PIPE_DIRECTORY"):
    pathlib.Path(mps, "clients", str(os.getpid())).touch()
total = c_size_t(); cuda.cuDeviceTotalMem_v2(byref(total), 0); print(total.value, file=sys.stderr)
graph = Graph([40] * 100).instantiate()
for step in itertools.islice(itertools.count(), int(sys.argv[-1]) if "--steps" in sys.argv else None):
    replay(graph); print(step)
"""
ROW = {
    "task": side_programs.COMMANDS["lora"],
    "note": "",
    "yield": 0.81,
    "slowdown": 0.009,
    "slowdown_error": 0.002,
    "bubble_share": 0.4,
    "first_step_seconds": 49,
    "alone_first_step_seconds": 10,
    "greatest_difference": 0.0,
}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, []),
        ({"yield": 0.79}, ["mean yield"]),
        ({"yield": 0.64}, ["its yield", "mean yield"]),
        ({"slowdown": 0.011}, ["mean slowdown"]),
        ({"slowdown": 0.015}, ["its slowdown", "mean slowdown"]),
        ({"first_step_seconds": 51}, ["late"]),
        ({"greatest_difference": 1e-9}, ["results"]),
        ({"greatest_difference": None}, ["results"]),
        ({"note": "stopped: it passed its quota"}, ["stopped"]),
        ({"task": "another"}, ["not measured"]),
    ],
)
def test_every_target_that_is_missed_is_named(change, words):
    misses = side_programs.judge({"rows": [ROW | change], "max_slowdown": 0.01}, ["lora"])["misses"]
    assert [word in miss for word, miss in zip(words, misses, strict=True)] == [True] * len(words)


@pytest.mark.slow
@pytest.mark.ci
def test_a_program_is_measured_under_the_gate_and_one_that_fails_is_named(tmp_path, libraries, monkeypatch):
    if freeride.gate.library_path() is None:
        pytest.skip("the installed package has no launch gate")
    (tmp_path / "gpu/users").mkdir(parents=True)
    driver = [
        f"{name}={value}" for name, value in gpu.environment(libraries, tmp_path / "log", False).items()
    ]
    monkeypatch.setitem(
        side_programs.COMMANDS, "decoding", shlex.join(["env", *driver, *gpu.program(PROGRAM)])
    )
    monkeypatch.setitem(side_programs.COMMANDS, "lora", "python -c 'exit(\"no peft\")'")
    path = f"{STAND_INS}{os.pathsep}{side_programs.ENVIRONMENT['PATH']}"
    ours = {"PATH": path, "PYTHONPATH": str(STAND_INS), "STAND_IN_GPU": str(tmp_path / "gpu")}
    monkeypatch.setattr(side_programs, "ENVIRONMENT", os.environ | ours | {"OMP_NUM_THREADS": "1"})
    options = "--only decoding lora --no-nccl-receive --layers 1 --gpu-memory 1Gi --settle 0"
    options += " --max-slowdown-percent 100 --alone-seconds 0.5"

    status = side_programs.main(["--json", str(tmp_path / "rows.json"), *options.split()])

    result = json.loads((tmp_path / "rows.json").read_text())
    assert (status, result["warm_ups"]["lora"]["errors"]) == (1, "no peft\n")
    assert result["verdict"]["misses"][0] == "lora: it was not measured"
    (row,) = result["rows"]
    assert (result["parking"], row["status"]["gate"], row["errors"]) == ("Auto", "LaunchGate", str(1 << 30))
    assert row["equal_lines"] == row["compared_lines"] > 10
    assert row["yield"] == result["verdict"]["mean_yield"] > 0
    assert len(row["busy_seconds_by_iteration"]) == len(row["steps_by_iteration"])
    assert sum(row["steps_by_iteration"][-24:-4]) > 0 == sum(row["steps_by_iteration"][-3:])
