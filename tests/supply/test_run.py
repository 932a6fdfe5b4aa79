"""`freeride run` with a trainer of another environment."""

import json
import os
import shlex
import subprocess
import sys

from tests.sidecar import programs
from tests.waiting import until

RUN = [sys.executable, "-m", "freeride_cli", "run", "--backend=cpu", "--max-slowdown-percent=100"]


def run(train, *options, **variables):
    command = [*RUN, "--train", shlex.join(map(str, train)), *options]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout, " ".join(done.stderr.split())


def test_a_trainer_whose_environment_lacks_the_sdk_is_harvested(bare_python, tmp_path):
    train = shlex.join(map(str, [bare_python, "-c", programs.TRAINER, tmp_path]))
    options = ["--side", f"touch {tmp_path}/stop", "--report", tmp_path / "report.json"]
    with subprocess.Popen([*RUN, "--train", f"PYTHONPATH=/src {train}", *options]) as process:
        try:
            until(lambda: process.poll() is not None, "the side task to end the trainer", seconds=120)
        finally:
            (tmp_path / "stop").touch()
    report = json.loads((tmp_path / "report.json").read_text())
    assert (process.returncode, report["side_tasks"][0]["outcome"]) == (0, "Succeeded")


def test_the_summary_says_what_kept_the_sdk_out(bare_python):
    status, _, summary = run([bare_python, "-I", "-c", "import time; time.sleep(2)"])
    assert (status, "its Python runs with -I" in summary) == (0, True)


def test_all_waits_are_refused_where_the_observer_cannot_be_loaded():
    status, output, errors = run(["echo", "trained"], "--waits=All", LD_AUDIT="theirs.so")
    assert (status, output, "LD_AUDIT is set" in errors or "C compiler" in errors) == (2, "", True)


def test_an_obstacle_that_is_known_at_the_start_is_told_while_training(tmp_path):
    errors = tmp_path / "errors"
    command = [
        *RUN,
        "--waits=pipeline",
        "--train",
        f"until grep -q 'has the SDK' {errors}; do sleep 0.1; done",
    ]
    with errors.open("w") as file:
        done = subprocess.run(command, env=os.environ | {"LD_AUDIT": "theirs.so"}, stderr=file, timeout=120)
    assert done.returncode == 0
