"""A node of real processes (sidecar, warden, trainer, side tasks), and what must hold after any fault."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from freeride_cli.local.child import Child, held
from freeride_sidecar.host import ending, mps, processes
from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.host.process_tree import ProcessTree
from tests.faults import programs
from tests.waiting import until

HERE = Path(__file__).parent
MIB = 1 << 20
# A loaded machine may hold an innocent task up for longer than the usual pause timeout.
_SETTINGS = {"memory_bytes": 256 * MIB, "suspend_mode": "Pod", "pause_timeout_ns": 60 * 10**9}


def lines_of(path):
    return (path.read_text() if path.exists() else "").split("\n")[:-1]


def replace_text(path, text):
    path.with_name("next").write_text(text)
    path.with_name("next").rename(path)


class Forge:
    """The process that forks trainers."""

    def __init__(self, folder, environment=None):
        self._folder, self._undisturbed = folder, {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, HERE / "trainer.py"], env=environment, **pipes)

    def fork(self, **order):
        print(json.dumps(order, default=str), file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def undisturbed(self, pipelined, iterations):
        if iterations > len(self._undisturbed.get(pipelined, ())):
            pid = self.fork(folder=self._folder, pipelined=pipelined, iterations=iterations + 100)
            until(lambda: processes.describe(pid) is None, "the undisturbed run")
            self._undisturbed[pipelined] = (self._folder / "undisturbed").read_text().split()
        return self._undisturbed[pipelined][:iterations]


class Trainer:
    def __init__(self, forge, folder, socket, pipelined):
        folder.mkdir()
        self.folder, self.pipelined = folder, pipelined
        self.pid = forge.fork(folder=folder, socket=socket, pipelined=pipelined)
        self.group = ProcessTree(self.pid)

    @property
    def alive(self):
        return processes.describe(self.pid) is not None

    def losses(self):
        return [line.split()[1] for line in lines_of(self.folder / "iterations")]

    def await_iterations(self, more):
        wanted = len(self.losses()) + more
        until(lambda: len(self.losses()) >= wanted, "training to go on")

    def tell(self, statements):
        replace_text(self.folder / "do", statements)
        until(lambda: not (self.folder / "do").exists(), "the trainer to listen")

    @contextlib.contextmanager
    def computing(self):
        """No bubble opens until the block ends."""
        (self.folder / "hold").touch()
        self.tell("while (folder / 'hold').exists(): time.sleep(0.005)")
        yield
        (self.folder / "hold").unlink()

    def finish(self):
        self.tell("stop = True")
        until(lambda: not self.alive, "the trainer's end")
        assert (self.folder / "finished").exists()


class Side:
    def __init__(self, node, owner, child, checkpoints):
        self.node, self.owner, self.child, self.checkpoints = node, owner, child, checkpoints
        self.group, self.log = child.group, node.folder / f"{owner}.log"

    @property
    def alive(self):
        return bool(self.group.pids())

    @property
    def status(self):
        return self.node.await_status(lambda status: self.owner in status.tasks).tasks[self.owner]

    def numbers(self):
        return list(map(int, lines_of(self.log)))

    def await_work(self, more=10):
        wanted = len(self.numbers()) + more
        until(lambda: len(self.numbers()) >= wanted, f"{self.owner} to work")
        return self

    def await_quiet(self):
        """A task that runs unchecked logs a piece of work every millisecond, and so never gets here."""
        until(lambda: self._size() == (time.sleep(0.1) or self._size()), f"{self.owner} to pause", 20)

    def await_end(self):
        until(lambda: not self.alive, f"{self.owner} to end")

    def await_verdict(self):
        """Why status says that it was evicted, or None if it ended by itself."""
        until(lambda: self.status.ended, f"status to say that {self.owner} has ended")
        return self.status.eviction and SimpleNamespace(**self.status.eviction)

    def checkpointed_steps(self):
        for meta in sorted(self.checkpoints.glob("checkpoint-*/meta.json"), reverse=True):
            with contextlib.suppress(FileNotFoundError):
                return json.loads(meta.read_text())["steps"]
        return 0

    def _size(self):
        return self.log.stat().st_size if self.log.exists() else 0


class Node:
    """With `libraries` its device is the stand-in GPU, and without them a core."""

    def __init__(self, folder, forge, record, libraries=None):
        self.folder, self.sides, self.trainers = folder, [], []
        self.sidecar = self.warden = self.mps = None
        self._forge, self._record, self._libraries = forge, record, libraries
        self._serials = itertools.count()
        # The sidecar knows a trainer as a child of the forge, from before it is forked.
        trainers = {"trainer": ProcessTree(forge.process.pid).address}
        self.assignment = {"groups": trainers, "tasks": {}, "max_slowdown": None}
        self.environment = {}
        if libraries:
            self.gpu = folder / "gpu"
            (self.gpu / "users").mkdir(parents=True)
            (folder / "mps").mkdir()
            self.environment = {"STAND_IN_GPU": str(self.gpu), mps.PIPE_VARIABLE: str(folder / "mps")}
            self.start_mps()
        self.assign()

    def start(self, patience_seconds=600, pipelined=False):
        self.start_warden(patience_seconds)
        self.start_sidecar()
        self.start_trainer(pipelined)
        self.await_state("Ready")
        return self

    def start_sidecar(self, release=None, metrics_port=0):
        (self.folder / "status").unlink(missing_ok=True)
        arguments = [self.folder, "nvidia" if self._libraries else "cpu", str(metrics_port)]
        program = (release / "tests/faults" if release else HERE) / "sidecar_process.py"
        self.sidecar = self._spawn([sys.executable, program, *arguments], release)
        self.await_status()

    def start_warden(self, patience_seconds, release=None):
        command = [sys.executable, "-m", "freeride_sidecar.warden", "--state-dir", self.folder / "state"]
        command += ["--patience", str(patience_seconds)]
        command += ["--mps-pipe-dir", self.folder / "mps"] if self._libraries else []
        self.warden = self._spawn(command, release)
        until((self.folder / "state" / "wardens").exists, "the warden")

    def start_mps(self):
        self.mps = self._spawn([HERE / "stand_ins" / mps.PROGRAM, "-f"])
        until(lambda: lines_of(self.folder / "mps" / "pid") == [str(self.mps.pid)], "MPS")

    def start_trainer(self, pipelined=False):
        folder = self.folder / f"trainer-{len(self.trainers)}"
        self.trainer = Trainer(self._forge, folder, self.folder / "socket", pipelined)
        self.trainers.append(self.trainer)

    def side(self, source, *, gated=True, freezer=None, checkpoints=None, environment=None, **settings):
        """`freezer` is "signals" or a cgroup version; by default, the best that is allowed."""
        owner = f"side-{next(self._serials)}"
        checkpoints = checkpoints or self.folder / f"{owner}.checkpoints"
        environment = {
            **self.environment,
            "FREERIDE_SOCKET": str(self.folder / "socket"),
            "FREERIDE_CHECKPOINT_DIR": str(checkpoints),
            "FREERIDE_CHECKPOINT_INTERVAL": "0.2",
            "WORK_LOG": str(self.folder / f"{owner}.log"),
            **(environment or {}),
        }
        if self._libraries:
            environment |= {"LD_LIBRARY_PATH": str(self._libraries), "GPU_LOG": os.devnull}
            environment |= {"LD_PRELOAD": str(self._libraries / "gate.so")} if gated else {}
        child = Child(held([sys.executable, "-c", programs.PRELUDE + source]), environment, waits=True)
        self.sides.append(side := Side(self, owner, child, checkpoints))
        if freezer is None:
            child.move_to_cgroup()
        elif freezer != "signals":
            try:
                child.group = Cgroup.around(
                    child.process.pid, f"freeride-{child.process.pid}", version=freezer
                )
            except OSError:
                pytest.skip(f"no access to cgroup v{freezer}")
        side.group = child.group
        self.assignment["groups"][owner] = child.group.address
        self.assignment["tasks"][owner] = _SETTINGS | settings
        self.assign()
        self.await_status()
        child.release()
        return side

    def dismiss(self, side):
        """As when its pod is being deleted."""
        self.assignment["tasks"][side.owner]["leaving"] = True
        self.assign()

    def forget(self, side):
        """As when its pod is gone from the API server."""
        del self.assignment["tasks"][side.owner], self.assignment["groups"][side.owner]
        self.assign()

    def assign(self):
        replace_text(self.folder / "assignment", json.dumps(self.assignment))

    def await_status(self, condition=lambda _: True, what="status"):
        """What the sidecar says once it has the latest assignment."""

        def current():
            assert self.sidecar.poll() is None, "the sidecar has died"
            with contextlib.suppress(FileNotFoundError):
                status = SimpleNamespace(**json.loads((self.folder / "status").read_text()))
                status.tasks = {task["owner"]: SimpleNamespace(**task) for task in status.tasks}
                return status.assigned == self.assignment and condition(status) and status

        return until(current, what)

    def await_state(self, state):
        return self.await_status(lambda status: status.state == state, state)

    def signal_sidecar(self, number, side, *, frozen):
        """At a moment when it has frozen `side`, or has thawed it for a bubble."""

        def caught():
            if side.group.is_frozen() != frozen:
                return False
            self.sidecar.send_signal(signal.SIGSTOP)
            threads = processes.threads(self.sidecar.pid)
            until(lambda: all(each.stopped for each in map(processes.describe, threads) if each))
            if side.group.is_frozen() == frozen:
                return True
            return self.sidecar.send_signal(signal.SIGCONT)

        until(caught, "the right moment")
        if number != signal.SIGSTOP:
            self.sidecar.send_signal(number)
            self.sidecar.send_signal(signal.SIGCONT)
            self.sidecar.wait()

    @contextlib.contextmanager
    def timing(self, what):
        began = time.monotonic()
        yield
        self._record(what, time.monotonic() - began)

    def check_recovery(self):
        """What must hold after every fault, once its cause has passed."""
        # Training goes on, and harvesting resumes by itself: for the tasks that are left, and a new one.
        self.trainer.await_iterations(2)
        self.await_state("Ready")
        for side in self.sides:
            if side.alive:
                side.await_work(3)
        # No checkpointed work is lost.
        ended = [side for side in self.sides if not side.alive and side.checkpointed_steps()]
        for side in ended:
            steps = side.checkpointed_steps()
            without_its_fault = {"FREERIDE_RESUME_CHANGED": "1"}
            successor = self.side(
                programs.COUNTING, checkpoints=side.checkpoints, environment=without_its_fault
            )
            assert successor.await_work(3).numbers()[0] == steps
        if not any(side.alive for side in self.sides):
            self.side(programs.COUNTING).await_work(3)
        # Nothing runs unchecked.
        with self.trainer.computing():
            for side in self.sides:
                side.await_quiet()
        # Nothing outlives the trainer or stays frozen, and status says why each has ended.
        staying = [side for side in self.sides if side.alive]
        self.trainer.finish()
        for side in staying:
            assert side.await_verdict().reason == "TrainerEnded"
        assert not any(side.alive for side in self.sides)
        assert not any(isinstance(side.group, Cgroup) and side.group.is_frozen() for side in self.sides)
        self.check_losses()

    def check_losses(self):
        for trainer in self.trainers:
            losses = trainer.losses()
            assert losses and losses == self._forge.undisturbed(trainer.pipelined, len(losses))

    def close(self):
        for process in filter(None, [self.warden, self.sidecar, self.mps]):
            process.kill()
            process.wait()
        for each in [*self.sides, *self.trainers]:
            ending.end(each.group, lambda _: True, ending.Facts())
        for side in self.sides:
            side.child.clean_up()

    def _spawn(self, command, release=None):
        folders = [release / part for part in ("sdk", "sidecar", "tests/faults/stand_ins")] if release else []
        environment = {**os.environ, **self.environment}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, [*folders, HERE / "stand_ins"]))
        environment["PATH"] = f"{HERE / 'stand_ins'}{os.pathsep}{environment['PATH']}"
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
