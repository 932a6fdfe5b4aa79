"""The real sidecar and its warden, with child processes in the place of pods."""

import contextlib
import itertools
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Self

from freeride import wire
from freeride_api import names
from freeride_api.states import Sharing
from freeride_cli.local import supply
from freeride_cli.local.child import Child
from freeride_cli.local.machine import Machine
from freeride_sidecar.daemon import Sidecar
from freeride_sidecar.host import ending, mps, processes
from freeride_sidecar.host.silence import Silence
from freeride_sidecar.model import Assignment, Harvest, Task, TaskSnapshot, Trainer
from freeride_sidecar.scheduling.arbiter import Tuning

log = logging.getLogger(__name__)

_TRAINER = "trainer"
# Waking a scheduler tick late costs a trainer a few percent, which passes for longer bubbles. With a budget
# that affords it, side tasks keep their share of a machine that other programs load.
_AFFORDS_TICKS = 0.2


class Node:
    """One machine's sidecar, and the processes that it knows."""

    def __init__(
        self,
        machine: Machine,
        harvest: Harvest,
        tuning: Tuning | None = None,
        trainer_parent: int | None = None,
    ) -> None:
        """What descends from `trainer_parent` is a trainer that we harvest, and neither start nor end."""
        self.machine = machine
        self._trainer_parent = trainer_parent
        self._harvest = harvest
        self._socket = machine.directory / "freeride.sock"
        self._state = machine.directory / "state"
        self._children: dict[str, Child] = {}
        self._tasks: dict[str, Task] = {}
        self._released = False
        self._serials = itertools.count()
        self._silence = Silence(lambda pid: self._identify(pid) == _TRAINER)
        self.sidecar = self._new_sidecar(tuning)

    def __enter__(self) -> Self:
        self.sidecar.start()
        self._assign()
        self._warden = self._start_warden()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(TimeoutError):
            self.dismiss(list(self._tasks))
        self.sidecar.stop()
        for owner in list(self._children):
            self.end(owner)
        self._warden.kill()
        self._warden.wait()

    def revive(self) -> None:
        """Start again what has died, as a DaemonSet would. The warden also leaves, with MPS, after Ctrl-Z."""
        if self._warden.poll() is not None:
            self._warden = self._start_warden()
        daemon = self.machine.mps_daemon
        if daemon is not None and not daemon.running:
            log.warning("the MPS control daemon has ended; starting it again")
            daemon.start()

    def retune(self, harvest: Harvest, tuning: Tuning) -> None:
        """Replace the sidecar. The trainer finds the new one by itself."""
        self.sidecar.stop()
        self._harvest, self.sidecar = harvest, self._new_sidecar(tuning)
        self.sidecar.start()
        self._assign()

    def release(self) -> None:
        """The trainer has ended for good, and side tasks may have the devices all the time."""
        for owner in self._tasks if self._gives_way else ():
            self._children[owner].stop_giving_way()
        self._released = True
        self._assign()

    def trainer_environment(self) -> dict[str, str]:
        """What a trainer gets on top of its own: the socket, the SDK, any observer, and its device."""
        ours = {wire.SOCKET_VARIABLE: str(self._socket), **supply.environment(self._harvest.waits)}
        if not self.machine.has_gpus:
            ours["CUDA_VISIBLE_DEVICES"] = ""
            # Its threads will share a core, so they must not spin. Fewer of them would change its sums.
            ours["OMP_WAIT_POLICY"] = os.environ.get("OMP_WAIT_POLICY") or "PASSIVE"
        elif self._harvest.sharing is Sharing.SHARED and self.machine.mps_pipe_dir is not None:
            ours |= {mps.PIPE_VARIABLE: str(self.machine.mps_pipe_dir), "CUDA_MPS_CLIENT_PRIORITY": "0"}
        return ours

    def why_silent(self) -> str:
        """What keeps the trainer from signalling, as far as calls while it ran have shown."""
        return supply.obstacle(self._harvest.waits) or self._silence.cause(self._harvest.waits)

    def start_trainer(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
    ) -> Child:
        """Start a trainer of our own, which ends with the node."""
        variables = {**self.trainer_environment(), names.AUTO_ATTACH_ENV: "1", **(environment or {})}
        self._children[_TRAINER] = Child(command, variables, output=output)
        return self._children[_TRAINER]

    def prepare(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        output: IO[bytes] | None = None,
        working_dir: Path | None = None,
    ) -> tuple[str, Child]:
        """Start a command that waits to be released. Returns its owner's name too."""
        owner = f"side-{next(self._serials)}"
        ours = {wire.SOCKET_VARIABLE: str(self._socket), names.AUTO_ATTACH_ENV: ""}
        child = Child(command, {**ours, **environment}, waits=True, output=output, working_dir=working_dir)
        child.move_to_cgroup()
        self._children[owner] = child
        return owner, child

    def admit(self, task: Task) -> None:
        """Hand a prepared command to the sidecar, then release it."""
        child = self._children[task.owner]
        self._tasks[task.owner] = replace(task, group=child.group)
        self._assign()
        device = next(each for each in self.machine.backend.devices() if each.id == task.device)
        self.machine.backend.bind(device, child.group.pids(), side=True)
        if self._gives_way:
            child.give_way()
        child.release()

    def task(self, owner: str) -> TaskSnapshot:
        return next(
            task for device in self.sidecar.snapshot() for task in device.tasks if task.owner == owner
        )

    def dismiss(self, owners: Sequence[str]) -> list[TaskSnapshot]:
        """Evict those of these side tasks that still run, and forget them. Returns their last snapshots."""
        for owner in owners:
            self._tasks[owner] = replace(self._tasks[owner], leaving=True)
        self._assign()
        window_ns = max((self._tasks[owner].checkpoint_window_ns for owner in owners), default=0)
        give_up_at = time.monotonic() + window_ns / 1e9 + 10
        while not all(self.task(owner).ended for owner in owners) and time.monotonic() < give_up_at:
            time.sleep(0.05)
        last = [self.task(owner) for owner in owners]
        for owner in owners:
            del self._tasks[owner]
        self._assign()
        for owner in owners:
            self.end(owner)
        return last

    def forget(self, owner: str) -> None:
        """End a child, whether it was admitted or not, unless it has been ended already."""
        if owner in self._tasks:
            self.dismiss([owner])
        elif owner in self._children:
            self.end(owner)

    def end(self, owner: str) -> None:
        """End a child that the sidecar does not control, with whatever it left behind."""
        child = self._children.pop(owner)
        facts = ending.Facts(shared=self._harvest.sharing is Sharing.SHARED)
        if ending.end_politely(child.group, self.machine.backend.release, facts):
            child.process.wait()
        else:
            log.error("MPS will not let go of %s, so it is left frozen", child.group.address)
        child.clean_up()

    @property
    def _gives_way(self) -> bool:
        return (
            not self.machine.has_gpus and self._harvest.max_slowdown < _AFFORDS_TICKS and not self._released
        )

    def _start_warden(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "freeride_sidecar.warden", "--once", "--patience", "5"]
        command += ["--state-dir", str(self._state), "--socket", str(self._socket)]
        if self.machine.mps_pipe_dir is not None:
            command += ["--mps-pipe-dir", str(self.machine.mps_pipe_dir)]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def _new_sidecar(self, tuning: Tuning | None) -> Sidecar:
        return Sidecar(self.machine.backend, self._socket, self._identify, self._state, tuning)

    def _identify(self, pid: int) -> str | None:
        for owner, child in list(self._children.items()):
            if pid in child.group.pids():
                return owner
        ancestors = set(processes.ancestors(pid))
        return _TRAINER if self._trainer_parent in ancestors and os.getpid() not in ancestors else None

    def _assign(self) -> None:
        devices = tuple(device.id for device in self.machine.backend.devices())
        harvest = self._harvest
        if self.machine.mps_pipe_dir is None:  # there is no server to share
            harvest = replace(harvest, sharing=Sharing.ISOLATED)
        trainer = Trainer(_TRAINER, "local", devices, harvest)
        self.sidecar.assign(Assignment((trainer,), tuple(self._tasks.values()), released=self._released))


def interrupt_on_sigterm() -> None:
    """So that `kill` and a closed terminal clean up as Ctrl-C does, unless under nohup.

    Only the first signal interrupts. A second would cut that clean-up short, and leave processes running.
    """

    def interrupt(*_: object) -> None:
        for each in numbers:
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt

    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    numbers = [number for number in wanted if signal.getsignal(number) is not signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, interrupt)
