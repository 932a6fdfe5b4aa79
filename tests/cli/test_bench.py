import json
import subprocess
import sys

import pytest

from freeride_cli.bench.figures import Blocks, measure
from freeride_cli.bench.lanes import lane
from freeride_cli.bench.traces import TrainedIteration
from freeride_workloads.modelled_stage import order


def test_figures_follow_their_definitions():
    blocks, iterations, steps, now = Blocks(repeats=1, harvest=4, baseline=2, first=10), {}, [], 0
    for number in range(10, blocks.end):
        busy, total = (600, 1000) if blocks.withholds(number) else (612, 1010)
        iterations[number] = TrainedIteration(0, number, now, now + total, ((now, now + busy),))
        steps += [] if blocks.withholds(number) else [now + 700, now + 800, now + 900]
        now += total
    (found,) = measure(blocks, iterations, steps, alone_step_ns=100)
    assert (found.bubble_share, found.yield_) == pytest.approx((0.4, 0.75))
    assert (found.slowdown, found.time_increase) == pytest.approx((0.02, 0.01))


def test_the_modelled_stages_follow_1f1b():
    orders = [" ".join(f"{kind[0]}{index}" for kind, index in order(stage, 4, 4)) for stage in (1, 3)]
    assert orders == ["f0 f1 f2 b0 f3 b1 b2 b3", "f0 b0 f1 b1 f2 b2 f3 b3"]


def test_a_lane_shows_what_fills_most_of_each_cell():
    assert lane([(0, 19)], [(22, 41)], 0, 50, 5).plain == "██▒▒·"


def test_the_benchmark_measures_a_real_task_beside_a_real_stage(tmp_path):
    command = [sys.executable, "-m", "freeride_cli", "bench", "--backend", "cpu", "--task", "watermark"]
    command += ["--mode", "imperative", "--repeats", "1", "--iterations", "8", "--baseline-iterations", "2"]
    command += ["--settle", "0", "--layers", "1", "--max-slowdown-percent", "100", "--json", "rows.json"]
    shown = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "neighbours are modelled" in shown
    (row,) = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert [row[name] for name in ("task", "mode", "sharing", "nccl_receive")] == [
        "watermark",
        "imperative",
        "Isolated",
        False,
    ]
    assert all(isinstance(row[name], float) for name in ("yield", "slowdown", "time_increase", "cost_saving"))
    assert (tmp_path / "freeride-bench.png").read_bytes().startswith(b"\x89PNG")
