"""`freeride bench --trainer lending`, with the real gate, observer and sidecar on the stand-in driver."""

import contextlib
import json
import shlex
from dataclasses import replace

import pytest

from freeride_cli.bench import trainers
from freeride_cli.bench.trainers import TrainerName, Waiting
from freeride_cli.commands import bench
from freeride_cli.errors import UserError
from freeride_cli.local.machine import Machine, open_machine
from tests.gate import gpu
from tests.gate.shared_gpu import SharedGpu, program
from tests.sidecar.rig import MIB

MODULE = "start(); __import__('lending')"


@pytest.fixture
def measure(tmp_path, libraries, monkeypatch):
    @contextlib.contextmanager
    def open_stand_in(_):
        with open_machine("cpu") as machine:
            yield replace(machine, backend=SharedGpu(tmp_path / "memory"))

    def trainer_command(shape):
        return program(f"{MODULE}.train({shape.compute}, {shape.wait[0]}, {shape.peak_bytes})")

    variables = gpu.environment(libraries, tmp_path / "gpu-log", gated=False)
    for name, value in (variables | {"GPU_MEMORY": tmp_path / "memory", "GPU_SPARSE": 1}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PYTHONPATH", str(gpu.__file__).rpartition("/")[0])
    monkeypatch.setattr(bench, "open_machine", open_stand_in)
    monkeypatch.setattr(bench, "interrupt_on_sigterm", lambda: None)
    monkeypatch.setattr(Machine, "headroom_bytes", 128 * MIB)
    monkeypatch.setattr(Waiting, "command", trainer_command)
    monkeypatch.setitem(trainers.WAITING, TrainerName.LENDING, Waiting(3.5, (5, 5)))

    def measure(**options):
        side = shlex.join(program(f"{MODULE}.work(64 * MIB)"))
        files = {"json_file": tmp_path / "rows.json", "plot": tmp_path / "plot.png"}
        bench.bench(TrainerName.LENDING, side=[side], iterations=1, alone_seconds=1, **files, **options)
        return json.loads(files["json_file"].read_text())["rows"][0]

    return measure


@pytest.mark.slow
@pytest.mark.ci
def test_a_task_that_has_no_room_beside_the_peak_works_in_the_waits_and_is_gone_before_they_end(measure):
    row = measure(gpu_memory="1Gi", max_slowdown_percent=50)  # or a busy machine could run up a debt

    memory, status = row["memory"], row["status"]
    assert memory["offered_bytes"] < 1024 * MIB < memory["lendable_bytes"]
    assert (row["note"], status["cannot_park"], row["slowdown_error"]) == ("", "", None)
    assert status["parks"] >= 2
    assert row["yield"] > 0 and all(row["steps_by_iteration"])
    assert row["equal_lines"] == row["compared_lines"] > 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repeats": 2}, "give more --iterations"),
        ({"parking": bench.Parking.NEVER}, "needs --parking Auto"),
        ({"gpu_memory": "16Gi"}, "must be above --ballast 16Gi"),
    ],
)
def test_options_under_which_nothing_could_be_lent_are_refused(options, words, tmp_path):
    with pytest.raises(UserError, match=words):
        bench.bench(TrainerName.LENDING, plot=tmp_path / "plot.png", **options)
