"""Runs one trainer and its side tasks to the trainer's end."""

import logging
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from freeride import checkpoints
from freeride_api.quantity import format_bytes
from freeride_cli.local.child import Child, held, shell
from freeride_cli.local.node import Node
from freeride_sidecar.assignment import SuspendMode, Task
from freeride_sidecar.snapshot import DeviceSnapshot, DeviceState, EvictionReason, TaskSnapshot

log = logging.getLogger(__name__)

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class SideSettings:
    memory_bytes: int | None = None
    thread_percent: int = 100
    suspend_mode: SuspendMode = SuspendMode.POD
    checkpoint_dir: Path | None = None


@dataclass
class Side:
    name: str
    command: str
    outcome: str = "NotStarted"  # or Running, Succeeded, Failed, Evicted
    message: str = "no device became ready while the trainer ran"
    exit_status: int | None = None
    device: str | None = None
    attempts: list[TaskSnapshot] = field(default_factory=list)
    running: tuple[str, Child] | None = None

    @property
    def waiting(self) -> bool:
        if self.outcome != "Evicted":
            return self.outcome == "NotStarted"
        eviction = self.attempts[-1].eviction
        return eviction is not None and not eviction.reason.is_tasks_own


class Launcher:
    def __init__(self, node: Node, commands: Sequence[str], settings: SideSettings) -> None:
        self.sides = [Side(f"side-{index}", command) for index, command in enumerate(commands)]
        self.devices: dict[str, DeviceSnapshot] = {}  # as each last was while it trained
        self._node, self._settings = node, settings

    def run(self, command: str) -> int:
        """Returns the trainer's status. Whatever goes wrong on our side, training goes on."""
        trainer = self._node.start_trainer(shell(command))
        previous = [signal.signal(n, lambda n, _: trainer.send(signal.Signals(n))) for n in _FORWARDED]
        try:
            while trainer.status is None:
                trainer.group.pids()  # keeps track of workers that may outlive it
                self._tend()
                time.sleep(0.2)
            self._observe()
            self._collect([side for side in self.sides if side.running])
        except Exception:
            log.exception("harvesting has stopped; training goes on")
        trainer.process.wait()
        for number, handler in zip(_FORWARDED, previous, strict=True):
            signal.signal(number, handler)
        return trainer.status or 0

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
        side.running = self._node.prepare(held(shell(side.command)), environment)
        side.outcome, side.message, side.device = "Running", "", device
        self._node.admit(
            Task(side.running[0], side.name, device, quota_bytes, suspend_mode=settings.suspend_mode)
        )
        log.info("%s starts on %s, with a quota of %s", side.name, device, format_bytes(quota_bytes))

    def _collect(self, sides: Sequence[Side]) -> None:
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
