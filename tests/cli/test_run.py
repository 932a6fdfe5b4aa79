import contextlib
import itertools
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time

import pytest

from freeride_sidecar.host import processes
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
    works = programs.PLAIN.replace("time.sleep(0.002)", "sum(range(50_000)); time.sleep(0.001)")
    sides = ["--side", python(SAYS_PID + works, log), "--side", f"touch {tmp_path}/ran; exit 3"]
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
@pytest.mark.slow
@pytest.mark.ci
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
    assert process.returncode == -number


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


@pytest.mark.parametrize("reader", ["pipe", "socket"])
def test_a_side_tasks_output_does_not_hold_up_training_and_none_of_it_is_lost(tmp_path, reader):
    ours, theirs = os.pipe() if reader == "pipe" else (each.detach() for each in socket.socketpair())
    train = python(
        programs.TRAINER.replace("time.sleep(0.06)", "time.sleep(0.06); print(flush=True)"), tmp_path
    )
    command = [*RUN, "--train", train, "--side", f"seq 100000; touch {tmp_path}/said"]
    with subprocess.Popen(command, stdout=theirs) as process, open(ours) as output:
        os.close(theirs)
        try:
            until((tmp_path / "said").exists, "the side task", seconds=200)
            seen = len(numbers(tmp_path / "bubbles"))
            until(lambda: len(numbers(tmp_path / "bubbles")) > seen + 3, "the trainer")
        finally:
            (tmp_path / "stop").touch()
        assert output.read().split() == [str(number) for number in range(1, 100001)]
    assert process.returncode == 0


def test_a_failure_is_not_queued_behind_a_side_tasks_output_to_a_terminal(tmp_path):
    master, slave = os.openpty()
    command = [*RUN, "--train", python(programs.TRAINER, tmp_path), "--side", "seq 100000; exit 3"]
    with subprocess.Popen(command, stdout=slave, stderr=slave), open(master) as terminal:
        os.close(slave)
        try:
            before = list(itertools.takewhile(lambda line: "side-0: Failed" not in line, terminal))
        finally:
            (tmp_path / "stop").touch()
        assert len(before) < 100000
        assert "100000\n" in terminal


def test_a_slow_terminal_gets_the_end_of_a_side_tasks_backlog_and_then_the_prompt(tmp_path):
    master, slave = os.openpty()
    side = f"seq 2000000; touch {tmp_path}/stop"
    command = [*RUN, "--train", python(programs.TRAINER, tmp_path), "--side", side]
    shown = b""
    with subprocess.Popen(command, stdout=slave, stderr=slave) as process, open(master, "rb", 0) as terminal:
        os.close(slave)
        with contextlib.suppress(OSError):  # the last writer has gone
            while len(shown := shown + terminal.read(1024)) < 1 << 20:
                time.sleep(0.01)
        (tmp_path / "stop").touch()
    assert process.returncode == 0
    assert re.search(rb"\nfreeride: skipped \d+ bytes[^\n]*\n199\d{4}\r\n.*\n2000000\r\n", shown, re.DOTALL)


def test_a_fifo_gets_the_report_if_it_has_a_reader_and_is_not_waited_for_if_not(tmp_path):
    for name in ("read", "unread"):
        os.mkfifo(tmp_path / name)
    command = [*RUN, "--train", "exit 3", "--trace", tmp_path / "unread", "--report", tmp_path / "read"]
    with open(os.open(tmp_path / "read", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == json.load(reader)["exit_status"] == 3
    assert "unread: nothing is reading it" in done.stderr


def test_nothing_of_ours_imports_from_the_users_folder(tmp_path):
    for name in ("logging", "json", "signal"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    command = [sys.executable, "-P", *RUN[1:], "--train", "sleep 1"]  # -P as for the installed script
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(("limit", "status"), [("-n 8", 2), ("-n 16", 3), ("-f 0", 3)])
def test_a_tight_limit_is_told_in_words(tmp_path, limit, status):
    command = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *RUN, "--train", "exit 3"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == status
    assert re.search("cannot start the trainer: |harvesting has failed: ", done.stderr)
    assert "Traceback" not in done.stderr


def test_a_full_disk_is_reported_and_leaves_the_status_and_the_other_files_alone(tmp_path):
    files = ["--report", "/dev/full", "--timeline", "/dev/full", "--trace", tmp_path / "trace.json"]
    done = subprocess.run([*RUN, "--train", "true", *files], capture_output=True, text=True)
    assert done.returncode == 0
    for flag in ("--report", "--timeline"):
        assert f"{flag}: cannot write /dev/full: No space left on device" in done.stderr
    assert "saw no bubbles" in done.stderr
    assert json.loads((tmp_path / "trace.json").read_text())


@pytest.mark.parametrize("output", ["a closed pipe", "a full disk", "nothing"])
def test_output_that_cannot_be_written_leaves_the_status_and_the_report_alone(tmp_path, output):
    def prepare():
        broken = os.pipe()[1] if output == "a closed pipe" else os.open("/dev/full", os.O_WRONLY)
        for descriptor in (1, 2):
            os.close(descriptor) if output == "nothing" else os.dup2(broken, descriptor)

    command = [*RUN, "--train", "exit 0", "--report", tmp_path / "report.json"]
    assert subprocess.run(command, preexec_fn=prepare).returncode == 0
    assert json.loads((tmp_path / "report.json").read_text())["exit_status"] == 0


def test_a_trainer_on_one_core_keeps_its_threads_and_they_do_not_spin():
    train = python("import torch; print('threads:', torch.get_num_threads())")
    theirs = os.environ | {"OMP_NUM_THREADS": "2", "MKL_DYNAMIC": "false", "OMP_DISPLAY_ENV": "VERBOSE"}
    done = subprocess.run(
        [*RUN, "--train", train, "--side", "true"], env=theirs, capture_output=True, text=True, check=True
    )
    assert "threads: 2" in done.stdout
    assert "GOMP_SPINCOUNT = '0'" in done.stderr


def test_a_trainer_keeps_a_wait_policy_of_its_own():
    command = [*RUN, "--train", "printenv OMP_WAIT_POLICY", "--side", "true"]
    theirs = os.environ | {"OMP_WAIT_POLICY": "ACTIVE"}
    assert subprocess.check_output(command, env=theirs, text=True) == "ACTIVE\n"


def test_a_back_end_that_is_not_there_is_refused_before_training_starts(tmp_path):
    (tmp_path / "pynvml.py").write_text(
        "class NVMLError(Exception): pass\ndef nvmlInit(): raise NVMLError('no driver')"
    )
    command = [*FREERIDE, "run", "--backend", "nvidia", "--train", f"touch {tmp_path}/ran"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert "--backend cpu needs no GPU" in done.stderr


SAVES = """
import itertools, pathlib, sys, time, freeride
def save(path):
    {save}
for step in freeride.steps(itertools.count(), save, lambda path: None):
    time.sleep(0.002)
    if step == 5:
        pathlib.Path(sys.argv[1]).touch()
"""


def summary_of(folder, sides, *options):
    """Runs until each side task has made its file. Returns the words shown, and each task's `kept`."""
    marks = [folder / f"mark-{index}" for index in range(len(sides))]
    command = [*RUN, "--train", python(programs.TRAINER, folder), "--report", folder / "report", *options]
    for source, mark in zip(sides, marks, strict=True):
        command += ["--side", python(source, mark)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: all(mark.exists() for mark in marks), "the side tasks", seconds=200)
        finally:
            (folder / "stop").touch()
        shown = " ".join(process.stderr.read().split())
    return shown, [side["kept"] for side in json.loads((folder / "report").read_text())["side_tasks"]]


@pytest.mark.slow
def test_the_summary_tells_saved_work_from_lost_work(tmp_path):
    sides = [SAVES.format(save=save) for save in ("path.touch()", "time.sleep(600)", "1 / 0")]
    options = ["--checkpoint-dir", tmp_path / "ck", "--checkpoint-grace", "4s"]
    shown, (saved, slow, failed) = summary_of(tmp_path, sides, *options)
    assert re.fullmatch(rf"All \d+ steps are kept, in {tmp_path}/ck/side-0\.", saved)
    assert re.match(r"All \d+ steps are lost: it was killed after its 4 s to save", slow)
    assert re.match(r"All \d+ steps are lost: its (latest checkpoint|save) failed", failed)
    assert slow in shown


def test_the_summary_says_when_nothing_could_be_saved(tmp_path):
    plain = "import sys, time; open(sys.argv[1], 'w'); time.sleep(600)"
    _, (stepping, unchanged) = summary_of(tmp_path, [SAVES.format(save="path.touch()"), plain])
    assert re.match(r"All \d+ steps are lost: there is no --checkpoint-dir", stepping)
    assert unchanged.startswith("Only what it had saved by itself is kept")


def test_a_failure_is_reported_when_it_happens_with_what_the_interval_has_kept(tmp_path):
    side = python(SAVES.format(save="path.touch()") + "        sys.exit(3)", tmp_path / "mark")
    command = [*RUN, "--train", python(programs.TRAINER, tmp_path), "--side", side]
    command += ["--checkpoint-dir", tmp_path / "ck", "--checkpoint-interval", "1ms"]
    with open(tmp_path / "said", "w") as said, subprocess.Popen(command, stderr=said):
        try:
            words = "side-0: Failed: it exited with status 3. All 5 steps are kept"
            until(lambda: words in (tmp_path / "said").read_text(), words, seconds=200)
        finally:
            (tmp_path / "stop").touch()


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
