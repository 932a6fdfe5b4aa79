import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from freeride_cli.bench.figures import (
    Blocks,
    check_possible,
    come_in_bursts,
    mean,
    measure,
    resume_latencies_ns,
    slowdown_error,
    steady_step_ns,
    steps_by_iteration,
    wake_up_delays_ns,
)
from freeride_cli.bench.lanes import lane
from freeride_cli.bench.programs import greatest_difference
from freeride_cli.bench.traces import TrainedIteration
from freeride_cli.errors import UserError
from freeride_sidecar.host import processes
from freeride_sidecar.model import Span
from tests.waiting import until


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
    assert steps_by_iteration(list(iterations.values()), steps) == [0, 0, 3, 3, 3, 3, 0, 0]


def test_only_a_waits_first_launch_is_a_resumption():
    iterations = [
        TrainedIteration(0, 0, 0, 1000, ((400, 1000),), waits_ns=(0,)),
        TrainedIteration(0, 1, 1000, 2000, ((990, 1500), (1700, 2000)), waits_ns=(1000, 1500)),
    ]
    # With a second grant in one wait, and two that began while the trainer computed by its own clock.
    spans = [Span("gpu", "side", "task", start, start + 1) for start in (7, 300, 999, 1450, 1509)]
    assert resume_latencies_ns(iterations, spans) == [7, 9]


@pytest.mark.parametrize(
    ("alone", "beside", "difference"),
    [
        ("step 3 loss 0.0 nan", "step 3 loss -0.0 nan", 0),
        ("step 3: loss=2.5e-1, 7.", "step 3: loss=0.2, 7.", pytest.approx(0.2)),
        ("loss .5", "loss -.5", 2),
        ("loss 1.0", "loss nan", None),
        ("Paris 1", "Tokyo 1", None),
        ("1 2", "1", None),
        ("hash 1e999", "hash 1e5", None),
    ],
)
def test_results_that_are_not_the_same_are_told_by_how_much(alone, beside, difference):
    assert greatest_difference([("0", "0"), (alone, beside)]) == difference


@pytest.mark.parametrize("blocks", [Blocks(1, harvest=16, baseline=6), Blocks(3, harvest=8, baseline=3)])
def test_the_error_given_is_how_far_the_slowdown_varies_from_run_to_run(blocks):
    noise, slowdowns, errors = random.Random(0), [], []
    for _ in range(400):
        busy = [noise.gauss(6e5 if blocks.withholds(n) else 6.6e5, 4e3) for n in range(blocks.end)]
        iterations = {n: TrainedIteration(0, n, 0, 10**6, ((0, int(ns)),)) for n, ns in enumerate(busy)}
        slowdowns.append(mean(measure(blocks, iterations, [], 1)).slowdown)
        errors.append(slowdown_error(blocks, iterations))
    assert statistics.fmean(errors) == pytest.approx(statistics.stdev(slowdowns), rel=0.15)


@pytest.mark.parametrize("harvest", [1, 2])
def test_a_few_long_iterations_have_no_standard_error(harvest):
    blocks = Blocks(repeats=1, harvest=harvest, baseline=1)
    iterations = {n: TrainedIteration(0, n, 0, 1000, ((0, 600 + n),)) for n in range(blocks.end)}
    assert slowdown_error(blocks, iterations) is None


@pytest.mark.parametrize(
    "warm_up", [[], [10] * 120 + [900], [600] * 2, [60] * 12, [400, 200, 100, 50, 25] + [20] * 30]
)
def test_a_task_is_timed_alone_only_once_its_rate_is_steady(warm_up):
    ends = list(itertools.accumulate([0, *warm_up, *[10] * 400]))
    first = next(filter(None, (steady_step_ns(ends[:count], 2000) for count in range(len(ends)))))
    assert first == pytest.approx(10, rel=0.03)


@pytest.mark.parametrize("baseline", [1, 3])
def test_iterations_that_differ_are_compared_with_what_each_should_take(baseline):
    blocks, draw = Blocks(repeats=1, harvest=5, baseline=baseline), random.Random(0).randint
    iterations, steps, now = {}, [], 0
    for number in range(blocks.end):
        work, wait, harvested = draw(1, 9), draw(1, 9), not blocks.withholds(number)
        woke = now + wait * 1000
        end = woke + work * (505 if harvested else 500)
        iterations[number] = TrainedIteration(
            0, number, now, end, ((woke, end),), due=(work, wait), first_kernel_ns=3 + 2 * harvested
        )
        steps += range(now + 1, woke, 125) if harvested else []
        now = end

    (found,) = measure(blocks, iterations, steps, alone_step_ns=100)

    assert (found.yield_, found.slowdown) == pytest.approx((0.8, 0.01))
    assert found.time_increase == pytest.approx(0.01 * (1 - found.bubble_share))
    assert slowdown_error(blocks, iterations) == pytest.approx(0)
    assert wake_up_delays_ns(blocks, iterations) == [2] * 5


@pytest.mark.parametrize(
    ("step_ms", "lines", "expected"), [(1, 1, False), (500, 1, False), (500, 8, False), (500, 400, True)]
)
def test_lines_that_a_pipe_has_held_back_are_told_from_slow_steps_and_several_ranks(step_ms, lines, expected):
    ends_ns = [step * step_ms * 10**6 + line for step in range(20) for line in range(lines)]
    assert come_in_bursts(ends_ns, 2e9) == expected


def test_more_side_work_than_time_is_refused():
    blocks = Blocks(repeats=1, harvest=2, baseline=2)
    iterations = {n: TrainedIteration(0, n, n * 100, n * 100 + 100, ((0, 60),)) for n in range(blocks.end)}
    repeats = measure(blocks, iterations, range(5, 600, 10), alone_step_ns=26)
    with pytest.raises(UserError, match=r"vgg19 did 2\.6 times as much"):
        check_possible("vgg19", repeats, only_in_bubbles=False)
    all_the_time = measure(blocks, iterations, range(5, 600, 10), alone_step_ns=10)
    check_possible("vgg19", all_the_time, only_in_bubbles=False)
    with pytest.raises(UserError, match=r"vgg19 did 2\.5 times as much"):
        check_possible("vgg19", all_the_time, only_in_bubbles=True)
    every_bubble = measure(blocks, iterations, range(5, 600, 10), alone_step_ns=4)
    check_possible("vgg19", every_bubble, only_in_bubbles=True)


def test_a_lane_shows_what_fills_most_of_each_cell():
    assert lane([(0, 19)], [(22, 41)], 0, 50, 5).plain == "██▒▒·"


@pytest.mark.slow
@pytest.mark.parametrize("row", [["--mode", "imperative"], ["--trainer", "uneven"]])
def test_the_benchmark_measures_a_real_task_beside_a_real_stage(row, tmp_path):
    command = [sys.executable, "-m", "freeride_cli", "bench", "--backend", "cpu", "--task", "watermark"]
    command += [*row, "--repeats", "1", "--iterations", "8", "--baseline-iterations", "2"]
    command += ["--settle", "0", "--layers", "1", "--max-slowdown-percent", "100", "--json", "rows.json"]
    # Timed on a busy machine, its rate alone could come out so low that the row is refused.
    rates = {"device": "CPU core", "rows": [{"task": "watermark", "alone_step_seconds": 0.001}]}
    (tmp_path / "rates.json").write_text(json.dumps(rates))
    command += ["--rates-from", "rates.json"]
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
    assert row["slowdown_error"] > 0
    assert (tmp_path / "freeride-bench.png").read_bytes().startswith(b"\x89PNG")


# Like most programs, it does not flush. Its steps only sleep, so a busy machine does not mistime them.
OWN_PROGRAM = """
import itertools, os, sys, time
print("loading")
for step in itertools.count():
    beside = bool(os.environ["FREERIDE_SOCKET"])
    for _ in range(20):  # a sleep runs on while it is frozen, and it must never seem faster than alone
        time.sleep(0.001 * (1 + beside))
    print("step", step, "differs" * (beside and step >= int(sys.argv[1])))
"""


def bench_command(*options):
    command = [sys.executable, "-m", "freeride_cli", "bench", "--backend", "cpu", "--json", "rows.json"]
    command += ["--repeats", "1", "--iterations", "8", "--baseline-iterations", "2", "--settle", "0"]
    command += ["--layers", "1", "--max-slowdown-percent", "100", "--alone-seconds", "0.5", *options]
    return command


def bench_own(folder, *options):
    return subprocess.run(
        bench_command(*options),
        cwd=folder,
        capture_output=True,
        text=True,
        env=os.environ | {"COLUMNS": "500"},
    )


@pytest.mark.slow
@pytest.mark.ci
def test_the_benchmark_measures_a_users_programs_and_goes_on_after_one_that_fails(tmp_path):
    (tmp_path / "own.py").write_text(OWN_PROGRAM)
    same, differing = (f"{sys.executable} own.py {step}" for step in (10**9, 3))
    failing = 'test -z "$FREERIDE_SOCKET" || { echo no such file >&2; exit 3; }; ' + same
    options = ["--step-pattern", "^step", "--side", failing, "--side", same, "--side", differing]

    ran = bench_own(tmp_path, *options)

    assert ran.returncode == 2
    assert "with status 3, after 0 steps:\nno such file" in ran.stdout
    assert "not measured: test -z" in ran.stderr
    written = json.loads((tmp_path / "rows.json").read_text())
    first, second = written["rows"]
    assert list(written["failures"]) == [failing]
    assert [first["greatest_difference"], second["greatest_difference"]] == [0, None]
    assert [first["task"], second["task"], first["mode"]] == [same, differing, "imperative"]
    assert first["alone_step_seconds"] >= 0.02 and first["yield"] > 0 and 0 < first["bubble_share"] < 1
    assert min(first["first_step_seconds"], first["alone_first_step_seconds"]) >= 0.02
    assert first["first_lines"][:2] == first["alone_first_lines"][:2] == ["step 0 ", "step 1 "]
    assert first["equal_lines"] == first["compared_lines"] >= 4
    assert second["equal_lines"] == 3
    assert "from step 4 on, its lines are not the same as alone" in ran.stdout
    assert (tmp_path / "freeride-bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_program_that_takes_no_steps_is_refused_with_the_cause_before_the_trainer_starts(tmp_path):
    held_back = "while :; do seq -f 'step %g' 50; sleep 0.2; done"
    commands = ["sleep 600", "echo once", "echo loading; sleep 600", held_back]
    options = ["--patience", "3s", "--step-pattern", "^step", *(f"--side={each}" for each in commands)]
    ran = bench_own(tmp_path, *options)
    assert ran.returncode == 2
    assert "sleep 600 took no step alone in the 3 s of --patience; it has printed no line" in ran.stdout
    assert (
        "echo once ended early, with status 0, after 0 steps; it must go on until it is stopped\n"
        in ran.stdout
    )
    assert "--step-pattern matches none of its lines, such as 'loading'" in ran.stdout
    assert "done prints its lines in bursts" in ran.stdout
    assert not (tmp_path / "rows.json").exists()


SPINNING = """
import os, time
with open("pid", "a") as file: print(os.getpid(), file=file)
held = b"x" * (300 << 20) if os.environ["FREERIDE_SOCKET"] else b""
while True: time.sleep(0.01); print("\\x1b[32mstep\\x1b[0m")
"""


@pytest.mark.slow
def test_a_program_that_is_evicted_has_no_row(tmp_path):
    (tmp_path / "own.py").write_text(SPINNING)
    ran = bench_own(tmp_path, "--gpu-memory=200Mi", "--step-pattern=^step", "--side=python own.py")
    assert (ran.returncode, (tmp_path / "rows.json").exists()) == (2, False)
    assert "own.py was stopped" in ran.stdout and "raise --gpu-memory" in ran.stdout


@pytest.mark.slow
@pytest.mark.parametrize("starts", [1, 2], ids=["alone", "beside the trainer"])
@pytest.mark.parametrize("numbers", [[signal.SIGINT] * 5, [signal.SIGKILL]], ids=["impatience", "a kill"])
def test_nothing_outlives_a_benchmark_that_is_stopped(tmp_path, numbers, starts):
    (tmp_path / "own.py").write_text(SPINNING)
    (noted := tmp_path / "pid").touch()
    options = ["--iterations=9999", f"--alone-seconds={0.5 if starts > 1 else 100}", "--side=python own.py"]
    command = ["env", "--default-signal=INT", *bench_command(*options)]  # which a background job ignores
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as bench:
        until(lambda: noted.read_text().count("\n") == starts)
        started = Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text().split()
        for number in numbers:
            bench.send_signal(number)
            time.sleep(0.03)
    until(lambda: not any(processes.describe(int(pid)) for pid in [*started, *noted.read_text().split()]))
