"""`freeride run --finish`."""

import signal

import pytest

from tests.cli.test_run import python
from tests.cli.test_sweeps import running, side_file
from tests.sidecar import programs
from tests.sidecar.rig import numbers
from tests.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.ci]

# It cannot pass step 20 until the test has seen the trainer end.
HELD = programs.COUNTING.replace(
    "    total += number",
    "    while number == 20 and not os.path.exists('go'):\n        time.sleep(0.002)\n    total += number",
).replace("import sys", "import os, sys")
RUNS_ON = "side tasks run on at full speed"


def test_a_task_runs_on_without_a_restart_and_the_status_is_the_failed_trainers(tmp_path):
    train = python(programs.TRAINER + "sys.exit(5)", tmp_path)
    with running(tmp_path, "--side", python(HELD, "log", 200), "--finish", train=train) as run:
        until(lambda: len(numbers(tmp_path / "log")) == 20, "its steps in bubbles", seconds=200)
        run.end_trainer()
        run.hear(RUNS_ON)
        (tmp_path / "go").touch()
        (side,) = run.report()["side_tasks"]
    assert (run.process.returncode, side["outcome"], len(side["attempts"])) == (5, "Succeeded", 1)
    assert [number for (number,) in numbers(tmp_path / "log")] == list(range(200))
    assert side["after_seconds"] > 0


def test_a_sweep_starts_its_other_indexes_and_retries_one_within_its_limit(tmp_path):
    script = "until test -e go; do sleep 0.01; done; test $JOB_COMPLETION_INDEX != 2"
    options = side_file(tmp_path, script, completions=4, backoffLimitPerIndex=1)
    with running(tmp_path, *options, "--finish") as run:
        run.hear(r"job\[0\] starts")
        run.end_trainer()
        run.hear(RUNS_ON)
        (tmp_path / "go").touch()
        report = run.report()
    (task,) = report["manifests"]
    assert (task["completed_indexes"], task["failed_indexes"]) == ("0-1,3", "2")
    assert [len(side["attempts"]) for side in report["side_tasks"]] == [1, 1, 2, 1]


def test_a_task_runs_though_the_trainer_ended_before_it_offered_a_bubble(tmp_path):
    with running(tmp_path, "--side", python(programs.COUNTING, "log", 5), "--finish", train="true") as run:
        (side,) = run.report()["side_tasks"]
    assert (side["outcome"], (tmp_path / "log.total").read_text()) == ("Succeeded", "10")


def test_nothing_is_finished_after_a_trainer_that_could_not_be_run_and_it_says_so(tmp_path):
    with running(tmp_path, "--side", "touch ran", "--finish", train="exit 127") as run:
        (side,) = run.report()["side_tasks"]
    assert side["outcome"] == "NotStarted"
    assert "--finish is left out" in run.said


@pytest.mark.parametrize("after_the_trainer", [False, True])
def test_a_signal_has_the_task_checkpoint_and_stop(tmp_path, after_the_trainer):
    options = ["--side", python(programs.COUNTING, "log", 10**6), "--checkpoint-dir", "ck", "--finish"]
    with running(tmp_path, *options) as run:
        until(lambda: numbers(tmp_path / "log"), "its first step", seconds=200)
        if after_the_trainer:
            run.end_trainer()
            run.hear(RUNS_ON)
        run.process.terminate()
        assert run.process.wait(200) == -signal.SIGTERM
        (side,) = run.report()["side_tasks"]
    assert (side["outcome"], RUNS_ON in run.said) == ("Evicted", after_the_trainer)
    assert side["attempts"][-1]["checkpointed_steps"] == len(numbers(tmp_path / "log"))
