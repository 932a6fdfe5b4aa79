"""One local task's indexes: which are done, which go next, and how far all of them are."""

import statistics
import uuid
from collections.abc import Set
from dataclasses import dataclass, field

from freeride_api import time_left
from freeride_api.time_left import Pace
from freeride_cli.local.child import Child
from freeride_cli.local.tasks import LocalTask
from freeride_sidecar.model import TaskSnapshot

NO_DEVICE = "no device became ready while the trainer ran"
_LONGEST_BACKOFF_SECONDS = 30
_YOUNG_SHARE = 0.1  # until then, earlier indexes say more of an attempt's length than its own pace does


@dataclass
class Attempt:
    """One start of an index's program, while it runs."""

    owner: str
    child: Child
    started_at: float
    snapshot: TaskSnapshot | None = None
    pace: Pace | None = None
    start_up_seconds: float = 0  # until its first step

    def observe(self, snapshot: TaskSnapshot, now: float) -> None:
        self.snapshot = snapshot
        if snapshot.step_seconds:  # or its steps are only a checkpoint's
            self.start_up_seconds = self.start_up_seconds or now - self.started_at
            self.pace = time_left.observe(self.pace, now, snapshot.steps)


@dataclass
class Side:
    """One index of a task, over all of its attempts."""

    name: str
    index: int
    outcome: str = "NotStarted"  # or Running, Succeeded, Failed, Evicted
    message: str = NO_DEVICE
    exit_status: int | None = None
    device: str | None = None
    attempts: list[TaskSnapshot] = field(default_factory=list)
    running: Attempt | None = None
    kept: str = ""  # what is left of its unfinished work, in words
    failures: int = 0
    not_before: float = 0
    bubble_seconds: float = 0  # in which it has worked
    after_seconds: float = 0  # for which it has run since the trainer's end

    @property
    def steps(self) -> tuple[int, int]:
        """How many of its steps are done and not lost, and how many there are, or 0 if that is not known."""
        now = self.running and self.running.snapshot
        if now and (now.steps or now.total_steps):
            return now.steps, now.total_steps
        return (
            (self.attempts[-1].checkpointed_steps, self.attempts[-1].total_steps) if self.attempts else (0, 0)
        )


class Sweep:
    """Counts failures as an Indexed Job does. A `--side` command is one index that may not fail."""

    def __init__(self, task: LocalTask, succeeded: Set[int] = frozenset()) -> None:
        """`succeeded` are the indexes that an earlier run has done."""
        self.task, self.uid = task, str(uuid.uuid4())
        self.sides: list[Side] = []  # those that have had their turn
        self.open: list[Side] = []  # those of them that are running, or are to run again
        self.succeeded, self.failed = set(succeeded), set[int]()
        self.failure = ""  # why the whole task has failed
        self._queued = (index for index in range(task.limits.completions) if index not in succeeded)
        self._failures = 0
        self._durations: list[float] = []  # of the indexes that went from start to end at the present speed
        self._since = 0.0
        self._fill()

    @property
    def running(self) -> list[Side]:
        return [side for side in self.open if side.running]

    def due(self, now: float) -> list[Side]:
        return [
            side for side in self.open if not side.running and side.not_before <= now and not self.failure
        ]

    def succeed(self, side: Side, attempt: Attempt, now: float) -> None:
        if not side.attempts[-1].loaded_steps and attempt.started_at >= self._since:
            self._durations.append(now - attempt.started_at)
        self.succeeded.add(side.index)
        self._close(side)

    def fail(self, side: Side, now: float) -> bool:
        """Returns whether it will be tried again."""
        side.failures, self._failures = side.failures + 1, self._failures + 1
        side.not_before = now + min(2 ** (side.failures - 1), _LONGEST_BACKOFF_SECONDS)
        if self.task.limits.ends_index(side.failures):
            self.failed.add(side.index)
            self._close(side)
        self._judge()
        return side in self.open and not self.failure

    def change_speed(self, now: float) -> None:
        """Forgets how fast it went in bubbles."""
        self._durations, self._since = [], now
        for side in self.open:
            side.not_before = 0
            if side.running:
                side.running.pace = None

    def fraction_done(self) -> float | None:
        begun = [steps / total for steps, total in (side.steps for side in self.open) if total]
        completions, ended = self.task.limits.completions, len(self.succeeded) + len(self.failed)
        return time_left.fraction_done(completions, ended, begun) if begun or completions > 1 else None

    def seconds_left(self, now: float) -> float | None:
        """None while nothing runs, or a pace is unknown."""
        usual = statistics.fmean(self._durations) if self._durations else None
        attempts = [side.running for side in self.running if side.running]
        workers = [_worker(attempt, usual, now) for attempt in attempts]
        known = [worker for worker in workers if worker]
        if not known or len(known) < len(workers):
            return None
        queued = self.task.limits.completions - len(self.succeeded) - len(self.failed) - len(workers)
        return time_left.sweep_seconds(known, queued)

    def _close(self, side: Side) -> None:
        self.open.remove(side)
        self._judge()
        self._fill()

    def _judge(self) -> None:
        if not self.failure and (
            found := self.task.limits.failure(self._failures, self.failed, len(self.succeeded))
        ):
            self.failure = found[1].replace("of its pods", "of its attempts")

    def _fill(self) -> None:
        while not self.failure and len(self.open) < self.task.parallelism:
            if (index := next(self._queued, None)) is None:
                return
            side = Side(self.task.name_of(index), index)
            self.sides.append(side)
            self.open.append(side)


def _worker(attempt: Attempt, usual: float | None, now: float) -> tuple[float, float] | None:
    """The seconds until this attempt ends, and those that another index would take in its place."""
    snapshot, elapsed = attempt.snapshot, now - attempt.started_at
    if usual and snapshot and not snapshot.loaded_steps and elapsed < usual * _YOUNG_SHARE:
        return usual - elapsed, usual
    if snapshot and snapshot.total_steps and attempt.pace and attempt.pace.rate:
        left = time_left.seconds_left(attempt.pace, snapshot.total_steps) or 0
        return left, usual or snapshot.total_steps / attempt.pace.rate + attempt.start_up_seconds
    return (max(usual - elapsed, 0), usual) if usual else None
