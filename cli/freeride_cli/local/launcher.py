"""Places and restarts side tasks for as long as a trainer runs, and with `--finish` after it."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from freeride_api.quantity import format_bytes
from freeride_api.states import Blame, DeviceState, EvictionReason
from freeride_cli.errors import UserError
from freeride_cli.local import completed, kept, placement, starting
from freeride_cli.local.history import History
from freeride_cli.local.node import Node
from freeride_cli.local.sweep import Attempt, Side, Sweep
from freeride_cli.local.tasks import LocalTask
from freeride_sidecar.model import DeviceSnapshot, TaskSnapshot

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.2
_ROOM_PATIENCE_SECONDS = 5  # for the driver to take back the memory of a trainer that has ended
_PARKS_TOLD = 3


class Launcher:
    """Does on one machine what the operator does on a cluster."""

    def __init__(
        self,
        node: Node,
        tasks: Sequence[LocalTask],
        each_turn: Callable[[Sequence[Sweep]], None],
        finishes: bool,
    ) -> None:
        self.sweeps = [Sweep(task, completed.read(task)) for task in tasks]
        self.history = History()
        self.silence = ""  # why no trainer has been seen, if that is known
        self._node, self._each_turn, self._finishes = node, each_turn, finishes
        self._released_at: float | None = None
        self._broken = False

    def harvest(self, trainer_ended: threading.Event) -> None:
        with self._surviving():
            while not trainer_ended.wait(_TURN_SECONDS):
                self._tend()
            self._observe()
        trainer_ended.wait()

    def finish(self, interrupted: threading.Event) -> None:
        """Gives the trainer's devices to the unfinished tasks, until none can go on."""
        if self._broken or not self._unfinished:
            return
        log.info(
            "the trainer has ended, and side tasks run on at full speed; Ctrl-C has them checkpoint and stop"
        )
        with self._surviving():
            self._node.release()
            self._released_at = busy_at = time.monotonic()
            for sweep in self.sweeps:
                sweep.change_speed(busy_at)
            while self._unfinished and time.monotonic() < busy_at + _ROOM_PATIENCE_SECONDS:
                if interrupted.wait(_TURN_SECONDS):
                    return
                self._tend()
                now = time.monotonic()
                busy_at = now if any(s.running or s.not_before > now for s in self._unfinished) else busy_at

    def dismiss(self) -> None:
        """Has the running tasks checkpoint and end."""
        if not self._broken:
            with self._surviving():
                why = "the trainer ended first" if self._released_at is None else "the run was interrupted"
                self._collect([(sweep, side) for sweep in self.sweeps for side in sweep.running], why)

    @property
    def _unfinished(self) -> list[Side]:
        return [side for sweep in self.sweeps if not sweep.failure for side in sweep.open]

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        self._broken = True
        try:
            yield
            self._broken = False
        except OSError as error:
            log.error("harvesting has stopped, and training goes on: %s", error)
        except Exception:
            log.exception("harvesting has stopped; training goes on")

    def _observe(self) -> Sequence[DeviceSnapshot]:
        devices, now = self._node.sidecar.snapshot(), time.monotonic()
        if self._released_at is None:
            self.history.observe(devices, now)
        snapshots = {task.owner: task for device in devices for task in device.tasks}
        for sweep, side in ((each, side) for each in self.sweeps for side in each.open):
            parks = sweep.task.settings.parks and self._node.machine.has_gpus
            if side.running and (snapshot := snapshots.get(side.running.owner)):
                if parks and (news := news_of_parking(side.running.snapshot, snapshot)):
                    log.info("%s %s", snapshot.name, news)
                self._count_time(side, snapshot)
                side.running.observe(snapshot, now)
        return devices

    def _count_time(self, side: Side, snapshot: TaskSnapshot) -> None:
        if self._released_at is None:
            side.bubble_seconds = sum(each.harvested_seconds for each in [*side.attempts, snapshot])

    def _tend(self) -> None:
        self._node.revive()
        ended = {task.owner for device in self._observe() for task in device.tasks if task.ended}
        running = [(sweep, side) for sweep in self.sweeps for side in sweep.running]
        self._collect(
            [(sweep, side) for sweep, side in running if side.running and side.running.owner in ended]
        )
        doomed = [(sweep, side) for sweep in self.sweeps if sweep.failure for side in sweep.running]
        self._collect(doomed, "its task has failed")
        if not self.history.stints:
            self.silence = self._node.why_silent()
        for sweep in sorted(self.sweeps, key=lambda each: -each.task.settings.priority):
            self._place(sweep)
        self._each_turn(self.sweeps)

    def _place(self, sweep: Sweep) -> None:
        settings, due = sweep.task.settings, sweep.due(time.monotonic())
        # While the trainer runs, a default quota does not depend on which tasks have ended.
        equals = sum(each.task.most_at_a_time for each in self.sweeps)
        if self._released_at is not None:
            equals = len(self._unfinished)
        demand = placement.Demand(
            settings.memory_bytes, settings.parks and self._node.machine.has_gpus, equals
        )
        for position, side in enumerate(due):
            if sweep.failure or not (ready := self._ready(self._observe())):
                return
            place = placement.choose(demand, ready)
            if isinstance(place, str):
                for each in due[position:]:
                    each.message = place
                return
            self._start(sweep, side, place)

    def _ready(self, devices: Sequence[DeviceSnapshot]) -> list[DeviceSnapshot]:
        ready = [device for device in devices if device.state is DeviceState.READY]
        if self._released_at is not None:  # the machine's other GPUs may be other people's
            used = {stint.device.id for stint in self.history.stints if stint.device.training_seconds}
            return [device for device in ready if device.id in (used or self._node.machine.visible_devices())]
        if any(device.state is DeviceState.WARMING_UP for device in devices):
            return []
        return [device for device in ready if self.history.goes_on(device, time.monotonic())]

    def _start(self, sweep: Sweep, side: Side, place: placement.Place) -> None:
        try:
            side.running = starting.start(self._node, sweep, side, place, outlives_trainer=self._finishes)
        except (OSError, UserError) as error:
            side.outcome, side.message = "Failed", f"it could not be started: {error}"
            _tell(sweep, side, sweep.fail(side, time.monotonic()))
            return
        side.outcome, side.message, side.device, side.kept = "Running", "", place.device, ""
        log.info(
            "%s starts on %s, with a quota of %s", side.name, place.device, format_bytes(place.quota_bytes)
        )

    def _collect(self, sides: Sequence[tuple[Sweep, Side]], dismissal: str = "") -> None:
        """Says at once what became of them, unless they are dismissed, which the summary says."""
        attempts = [side.running for _, side in sides if side.running]
        if not attempts:
            return
        last = self._node.dismiss([attempt.owner for attempt in attempts])
        for (sweep, side), attempt, snapshot in zip(sides, attempts, last, strict=True):
            self._count_time(side, snapshot)
            if self._released_at is not None:
                side.after_seconds += time.monotonic() - max(attempt.started_at, self._released_at)
            _record(sweep.task, side, attempt, snapshot, dismissal)
            again = self._follow_up(sweep, side, attempt)
            if not dismissal:
                _tell(sweep, side, again)

    def _follow_up(self, sweep: Sweep, side: Side, attempt: Attempt) -> bool:
        """Returns whether a failed attempt will be followed by another."""
        now, eviction = time.monotonic(), side.attempts[-1].eviction
        if side.outcome == "Succeeded":
            sweep.succeed(side, attempt, now)
            completed.write(sweep.task, sweep.succeeded)
            return False
        if eviction is None:
            return sweep.fail(side, now)
        if eviction.reason is EvictionReason.TRAINER_ENDED:
            self.history.notice_departure(now)
        elif attempt.started_at > (self._released_at or math.inf):  # or `--finish` might never end
            return eviction.reason is not EvictionReason.DELETED and sweep.fail(side, now)
        elif self._finishes and eviction.reason.blame is Blame.MISCONDUCT:  # only bubbles are wrong for it
            side.not_before = math.inf if self._released_at is None else now
            side.message += "; it goes on when the trainer has ended"
        elif eviction.reason.is_tasks_own:
            return sweep.fail(side, now)
        return False


def _record(task: LocalTask, side: Side, attempt: Attempt, snapshot: TaskSnapshot, dismissal: str) -> None:
    side.attempts.append(snapshot)
    side.running, side.exit_status = None, attempt.child.status
    if snapshot.eviction is None:
        side.outcome = "Failed" if side.exit_status else "Succeeded"
        side.message = f"it exited with status {side.exit_status}" if side.exit_status else ""
        if side.exit_status and (path := task.log_of(side.index)):
            side.message += f"; see {path}"
    else:
        dismissed = snapshot.eviction.reason is EvictionReason.DELETED
        side.outcome, side.message = "Evicted", (dismissed and dismissal) or snapshot.eviction.message
    if side.outcome != "Succeeded":
        side.kept = kept.describe(snapshot, task.checkpoint_dir_of(side.index), task.settings.grace_ns)


def _tell(sweep: Sweep, side: Side, again: bool) -> None:
    outcome = f"{side.outcome}: {side.message}" if side.message else side.outcome
    sequel = "It will be tried again." if again else "It is given up." if side.index in sweep.failed else ""
    log.info(
        "%s: %s", side.name, " ".join(filter(None, [outcome + "." * bool(side.kept), side.kept, sequel]))
    )


def news_of_parking(before: TaskSnapshot | None, now: TaskSnapshot) -> str:
    """What a user should hear of a task that is meant to be parked. An eviction tells its own story."""
    if now.eviction or now.ended:
        return ""
    if now.cannot_park and not (before and before.cannot_park):
        return f"cannot be parked, and would be evicted instead: {now.cannot_park}"
    if now.parked and now.parked.reason is EvictionReason.TRAINER_ENDED:  # as at the end of every run
        return ""
    if now.parked and not (before and (before.parked or before.parks >= _PARKS_TOLD)):
        return f"is being parked: {now.parked.message}"
    told = before and before.parked and before.parked.reason is not EvictionReason.TRAINER_ENDED
    back = told and not now.parked and now.parks <= _PARKS_TOLD
    return "is back on its device" if back else ""
