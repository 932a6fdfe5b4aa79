"""Runs a side task's program in real processes, and evicts or kills it at a chosen moment."""

import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

# Programs import this last. It counts their calls and returns, and signals the whole task at the given one.
# Those of builtins are left out, or a start's search through all objects would take up most moments.
DISTURBANCE = """
import atexit, os, pathlib, signal, sys
file = pathlib.Path(__file__).with_name("disturbance.txt")
number, left = map(int, os.environ["FREERIDE_DISTURBANCE"].split())
pid = os.getpid()

def count(frame, event, function):
    global left
    if event.startswith("c_") and getattr(function, "__module__", "") == "builtins":
        return
    left -= 1
    if left == 0:
        os.killpg(0, number)

def keep_count():
    sys.setprofile(None)
    if os.getpid() == pid:
        file.write_text(f"{number} {left}")

def once(name, number=signal.SIGTERM):
    if not (mark := file.with_name(f"met-{name}")).exists():
        mark.touch()
        os.system(f"kill -{number:d} 0")  # from another process: a loader's workers obey their parent

if number:
    os.register_at_fork(after_in_child=lambda: sys.setprofile(None))
    atexit.register(keep_count)
    sys.setprofile(count)
"""

# Imports slow libraries once, and forks for each start of a program.
_SERVER = """
import gc, importlib, json, os, runpy, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
gc.freeze()
for line in sys.stdin:
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    folder, environment, sys.argv = json.loads(line)
    os.setsid()
    os.chdir(folder)
    os.environ.update(environment)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    sys.path.insert(0, folder)
    runpy.run_path(sys.argv[0], run_name="__main__")
    break
"""
_QUIET = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}


def _environment():
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FREERIDE_")}
    return inherited | _QUIET | {"PATH": path}


def progress_in(log):
    """Each line's steps, total, saved steps and loaded steps."""
    lines = re.findall(r"FreeRide: progress steps=(\d+) total=(\d+) saved=(\d+) loaded=(\d+)\n", log)
    return [tuple(map(int, line)) for line in lines]


class Server(subprocess.Popen):
    def __init__(self, *modules):
        command, pipe = [sys.executable, "-c", _SERVER, *modules], subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, env=_environment())


@dataclass
class Ended:
    status: int
    log: str


class Task:
    """A folder with programs, their results and their checkpoints."""

    def __init__(self, folder, server=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.checkpoints, self._server = folder, folder / "checkpoints", server
        self.environment = {"FREERIDE_CHECKPOINT_DIR": str(self.checkpoints)}
        (folder / "disturbance.py").write_text(DISTURBANCE)

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))
        return self

    def read(self, name):
        return (self.folder / name).read_text()

    def run(self, command, signal=0, after_calls=0, **environment):
        """`command` is for a shell; with a server, it is a script and its arguments."""
        environment = self.environment | environment | {"FREERIDE_DISTURBANCE": f"{signal:d} {after_calls}"}
        if self._server:
            request = json.dumps([str(self.folder), environment, command.split()])
            print(request, file=self._server.stdin, flush=True)
            return Ended(int(self._server.stdout.readline()), self.read("log"))
        ended = subprocess.run(
            ["sh", "-c", command],
            cwd=self.folder,
            env=_environment() | environment,
            stdout=subprocess.PIPE,  # so that this waits for the programs, if their shell dies first
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        return Ended(ended.returncode, ended.stdout)

    def complete(self, command, **options):
        ended = self.run(command, **options)
        assert ended.status == 0, ended.log
        return ended.log

    def interrupt(self, command, **options):
        ended = self.run(command, **options)
        assert ended.status not in (0, 1), ended.log
        return ended.log
