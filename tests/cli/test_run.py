import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from freeride_sidecar import processes
from tests.sidecar import programs
from tests.sidecar.rig import numbers, share_in_bubbles
from tests.waiting import until

# As on a machine that lacks them.
FREERIDE = [
    sys.executable,
    "-c",
    "import sys; sys.modules.update(dict.fromkeys(['kopf', 'kubernetes', 'pydantic', 'grpc']))\n"
    "import freeride_cli; freeride_cli.main()",
]
RUN = [*FREERIDE, "run", "--backend", "cpu", "--max-slowdown-percent", "100"]
SAYS_PID = "import os, sys; open(sys.argv[1] + '.pid', 'w').write(str(os.getpid()))\n"


def python(source, *arguments):
    return shlex.join([sys.executable, "-c", source, *map(str, arguments)])


def test_an_unchanged_program_works_only_in_bubbles_and_the_report_says_what_became_of_each_task(tmp_path):
    log, report = tmp_path / "log", tmp_path / "report.json"
    train = python(programs.TRAINER + "sys.exit(5)", tmp_path)
    sides = ["--side", python(SAYS_PID + programs.PLAIN, log), "--side", f"touch {tmp_path}/ran; exit 3"]
    with subprocess.Popen([*RUN, "--train", train, *sides, "--report", report]) as process:
        try:
            until(lambda: len(numbers(log)) > 200 and (tmp_path / "ran").exists(), seconds=200)
        finally:
            (tmp_path / "stop").touch()
    assert process.returncode == 5
    assert share_in_bubbles([line[0] for line in numbers(log)], numbers(tmp_path / "bubbles")) > 0.9
    assert processes.describe(int((tmp_path / "log.pid").read_text())) is None
    result = json.loads(report.read_text())
    assert [(side["outcome"], side["exit_status"]) for side in result["side_tasks"]] == [
        ("Evicted", 137),
        ("Failed", 3),
    ]
    (device,) = result["devices"]
    assert device["harvested_seconds"] > 0
    assert set(device["unharvested_seconds"]) == {"too_short", "no_task", "overhead"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_side_task_outlives_the_launcher(tmp_path, number):
    command = [*RUN, "--train", python(programs.TRAINER, tmp_path)]
    command += ["--side", python(SAYS_PID + programs.PLAIN, tmp_path / "log")]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        try:
            until(lambda: numbers(tmp_path / "log"), seconds=200)
            process.send_signal(number)
            until(lambda: processes.describe(int((tmp_path / "log.pid").read_text())) is None)
            if number == signal.SIGKILL:  # training comes first: it goes on
                seen = len(numbers(tmp_path / "bubbles"))
                until(lambda: len(numbers(tmp_path / "bubbles")) > seen)
        finally:
            (tmp_path / "stop").touch()
    assert process.returncode == (143 if number == signal.SIGTERM else -9)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpu-memory", "4GB"], "--gpu-memory: '4GB' is not an amount of memory"),
        (["--report", "/no/such/folder/r.json"], "--report: cannot write"),
        (["--side", " "], "need a command"),
    ],
)
def test_bad_options_are_refused_before_training_starts(tmp_path, arguments, words):
    done = subprocess.run(
        [*RUN, "--train", f"touch {tmp_path}/ran", *arguments], capture_output=True, text=True
    )
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert words in done.stderr


def test_a_missing_extra_is_named():
    source = "import sys; sys.modules['typer'] = None; import freeride_cli; freeride_cli.main()"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert "'cli' extra" in done.stderr


def test_profile_reports_peak_memory_and_step_time(tmp_path):
    source = "held = b'x' * (100 << 20)\nimport freeride, time\n"
    source += "for _ in freeride.steps(range(60)): time.sleep(0.02)"
    command = [
        *FREERIDE,
        "profile",
        "--backend",
        "cpu",
        "--json",
        "--seconds",
        "200",
        sys.executable,
        "-c",
        source,
    ]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (found["interface"], found["steps"], found["gpu_memory"]) == ("Iterative", 60, "256Mi")
    assert 100 << 20 < found["peak_memory_bytes"] < 150 << 20
    assert found["step_seconds"] >= 0.02
