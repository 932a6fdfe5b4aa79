"""`freeride run`, whose background process is sidecar and operator in one, is stopped or killed."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from freeride_sidecar.host import processes
from tests.faults.node import HERE, lines_of
from tests.sidecar import programs
from tests.waiting import until

# Where it runs, and under which MPS daemon.
SIDE = """
import os, sys
daemon = open(os.environ["CUDA_MPS_PIPE_DIRECTORY"] + "/pid").read().strip()
print(os.getpid(), daemon, file=open(sys.argv[1] + ".starts", "a"), flush=True)
"""


@pytest.mark.slow
def test_after_a_stop_harvesting_resumes_and_after_a_kill_only_training_is_left(tmp_path):
    def starts():
        return [tuple(map(int, line.split())) for line in lines_of(tmp_path / "log.starts")]

    def await_more(name):
        seen = len(lines_of(tmp_path / name))
        until(lambda: len(lines_of(tmp_path / name)) > seen + 3, f"more in {name}")

    def await_ends(pids):
        until(lambda: not any(map(processes.describe, pids)), "the warden")

    (tmp_path / "gpu" / "users").mkdir(parents=True)
    environment = {
        **os.environ,
        "TMPDIR": str(tmp_path),
        "STAND_IN_GPU": str(tmp_path / "gpu"),
        "PYTHONPATH": str(HERE / "stand_ins"),
        "PATH": f"{HERE / 'stand_ins'}{os.pathsep}{os.environ['PATH']}",
    }
    command = [sys.executable, "-m", "freeride_cli", "run", "--backend", "nvidia"]
    command += ["--train", shlex.join([sys.executable, "-c", programs.TRAINER, str(tmp_path)])]
    command += ["--side", shlex.join([sys.executable, "-c", SIDE + programs.STEPPING, str(tmp_path / "log")])]
    background = None
    with subprocess.Popen([*command, "--max-slowdown-percent", "100"], env=environment) as launcher:
        try:
            await_more("log")
            background = processes.describe(starts()[0][0]).parent
            os.kill(background, signal.SIGSTOP)
            await_ends(starts()[0])
            await_more("bubbles")
            os.kill(background, signal.SIGCONT)
            await_more("log")
            assert all(map(processes.describe, starts()[-1]))
            launcher.kill()
            await_ends(starts()[-1])
            await_more("bubbles")
        finally:
            processes.send([background] if background else [], signal.SIGCONT)
            (tmp_path / "stop").touch()
