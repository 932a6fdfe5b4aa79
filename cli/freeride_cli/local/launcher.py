"""Places and restarts side tasks for as long as a trainer runs."""

import logging
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from freeride import checkpoints, ownership
from freeride_api.quantity import format_bytes
from freeride_api.states import DeviceState, EvictionReason, SuspendMode
from freeride_cli.local import kept
from freeride_cli.local.child import Child, command_line, held
from freeride_cli.local.node import Node
from freeride_sidecar.model import DeviceSnapshot, Task, TaskSnapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SideSettings:
    """What the options say of every side task."""

    memory_bytes: int | None = None
    thread_percent: int = 100
    suspend_mode: SuspendMode = SuspendMode.POD
    checkpoint_dir: Path | None = None
    grace_seconds: float = 20
    interval_seconds: float | None = None
    resume_changed: bool = False

    @property
    def grace_ns(self) -> int:
        return int(self.grace_seconds * 1e9)


def side_name(index: int) -> str:
    return f"side-{index}"


@dataclass
class Side:
    """One `--side` command, over all of its attempts."""

    name: str
    command: str
    outcome: str = "NotStarted"  # or Running, Succeeded, Failed, Evicted
    message: str = "no device became ready while the trainer ran"
    exit_status: int | None = None
    device: str | None = None
    attempts: list[TaskSnapshot] = field(default_factory=list)
    running: tuple[str, Child] | None = None
    kept: str = ""  # what is left of its unfinished work, in words
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))

    @property
    def waiting(self) -> bool:
        if self.outcome != "Evicted":
            return self.outcome == "NotStarted"
        eviction = self.attempts[-1].eviction
        return eviction is not None and not eviction.reason.is_tasks_own


class Launcher:
    """Does on one machine what the operator does on a cluster."""

    def __init__(self, node: Node, commands: Sequence[str], settings: SideSettings) -> None:
        self.sides = [Side(side_name(index), command) for index, command in enumerate(commands)]
        self.devices: dict[str, DeviceSnapshot] = {}  # as each last was while it trained
        self.silence = ""  # why there are none, if that is known
        self._node, self._settings = node, settings

    def run(self, trainer_ended: threading.Event) -> None:
        try:
            while not trainer_ended.wait(0.2):
                self._tend()
            self._observe()
            self._collect([side for side in self.sides if side.running], last_ones=True)
        except OSError as error:
            log.error("harvesting has stopped, and training goes on: %s", error)
        except Exception:
            log.exception("harvesting has stopped; training goes on")
        trainer_ended.wait()

    def _observe(self) -> Sequence[DeviceSnapshot]:
        devices = self._node.sidecar.snapshot()
        for device in devices:
            if device.state is not DeviceState.NO_SIGNALS:
                self.devices[device.id] = device
        return devices

    def _tend(self) -> None:
        self._node.revive()
        ended = {task.owner for device in self._observe() for task in device.tasks if task.ended}
        self._collect([side for side in self.sides if side.running and side.running[0] in ended])
        if not self.devices:
            self.silence = self._node.why_silent()
        for side in self.sides:
            if side.waiting:
                self._place(side, self._observe())

    def _place(self, side: Side, devices: Sequence[DeviceSnapshot]) -> None:
        ready = [device for device in devices if device.state is DeviceState.READY]
        if not ready or any(device.state is DeviceState.WARMING_UP for device in devices):
            return
        # Without a quota of its own, a task gets an equal part of most of what a device offers.
        sharing = -(-len(self.sides) // len(ready))
        quotas = {d.id: self._settings.memory_bytes or d.offered_bytes * 3 // 4 // sharing for d in ready}
        room = {d.id: d.offered_bytes - sum(task.quota_bytes for task in d.tasks) for d in ready}
        fitting = [device for device in ready if 0 < quotas[device.id] <= room[device.id]]
        if not fitting:
            needs, most = format_bytes(min(quotas.values())), format_bytes(max(0, *room.values()))
            side.message = f"it needs {needs}; the most any device has left to offer is {most}"
            return
        device = max(fitting, key=lambda each: each.bubble_share / (1 + len(each.tasks)))
        self._start(side, device.id, quotas[device.id])

    def _start(self, side: Side, device: str, quota_bytes: int) -> None:
        machine, settings = self._node.machine, self._settings
        environment = machine.device_environment(device) | machine.gate_environment()
        environment |= machine.quota_environment(quota_bytes, settings.thread_percent)
        if settings.checkpoint_dir is not None:
            environment[checkpoints.DIRECTORY_VARIABLE] = str(settings.checkpoint_dir.absolute() / side.name)
            environment[ownership.UID_VARIABLE] = side.uid
        if settings.resume_changed:
            environment[ownership.RESUME_CHANGED_VARIABLE] = "1"
        if settings.interval_seconds is not None:
            environment[checkpoints.INTERVAL_VARIABLE] = str(settings.interval_seconds)
        side.running = self._node.prepare(held(command_line(side.command)), environment)
        side.outcome, side.message, side.device, side.kept = "Running", "", device, ""
        task = Task(side.running[0], side.name, device, quota_bytes, suspend_mode=settings.suspend_mode)
        self._node.admit(replace(task, checkpoint_window_ns=settings.grace_ns))
        log.info("%s starts on %s, with a quota of %s", side.name, device, format_bytes(quota_bytes))

    def _collect(self, sides: Sequence[Side], last_ones: bool = False) -> None:
        """Says at once what became of them, unless the summary is about to."""
        running = [side.running for side in sides if side.running]
        if not running:
            return
        last = self._node.dismiss([owner for owner, _ in running])
        for side, (_, child), snapshot in zip(sides, running, last, strict=True):
            side.attempts.append(snapshot)
            side.running, side.exit_status = None, child.status
            if snapshot.eviction is None:
                side.outcome = "Failed" if child.status else "Succeeded"
                side.message = f"it exited with status {child.status}" if child.status else ""
            else:
                dismissed = snapshot.eviction.reason is EvictionReason.DELETED
                side.outcome = "Evicted"
                side.message = "the trainer ended first" if dismissed else snapshot.eviction.message
            if side.outcome != "Succeeded":
                side.kept = kept.describe(snapshot, self._settings.checkpoint_dir, self._settings.grace_ns)
            if not last_ones:
                log.info("%s: %s", side.name, ". ".join(filter(None, [_outcome(side), side.kept])))


def _outcome(side: Side) -> str:
    return f"{side.outcome}: {side.message}" if side.message else side.outcome
