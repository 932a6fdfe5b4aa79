"""How far a task is, how fast it goes, and what it has cost."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from datetime import datetime, timedelta
from statistics import fmean

from freeride_api.indexes import parse_indexes
from freeride_api.names import ConditionType, Phase
from freeride_api.quantity import parse_seconds
from freeride_api.states import Gate, SuspendMode
from freeride_api.task import Estimates, Placement
from freeride_api.time_left import Pace, format_seconds, fraction_done, observe, sweep_seconds
from freeride_operator.tasks.view import TaskDraft

# A count that stands still is a reading only after this long, and after three steps' time.
_STANDSTILL_SECONDS = 30
# An index that is judged only by the clock may take longer than the others did.
_MOST_BY_CLOCK = 0.95
_LEAST_WORK_SECONDS = 3
# A pace of a few seconds can be a tenth out, which is more than a deadline allows a measured one.
_SETTLING_SECONDS = 60
# A reading that seems older is of a task that stands still, or of a node with another clock.
_OLDEST_READING_SECONDS = 6
_REMEMBERED_INDEXES = 20
_VERDICT_LAG = timedelta(seconds=5)
_LONGEST_SECONDS = 2**31 - 1


def with_reading(
    draft: TaskDraft, before: Placement, after: Placement, taken_at: datetime | None
) -> Placement:
    """`after` has the latest figures, which were taken at that time by its node's clock."""
    if after.steps > before.steps or after.harvested_seconds > before.harvested_seconds:
        after = after.but(worked_at=draft.now)
    if taken_at is None or after.steps <= after.loaded_steps:
        return after
    now, pace = taken_at.timestamp(), _pace(after.pace)
    if pace is None:
        # An operator that was away sees the first step late, and would take all the time since for the start.
        since = (after.steps - after.loaded_steps) / after.steps_per_second if after.steps_per_second else 0
        start = _age(draft, after) - since
        _estimate(draft, start_seconds=round(max(start, 1), 1))
    elif after.steps == pace.done and (
        not pace.rate or now - pace.at < max(_STANDSTILL_SECONDS, 3 / pace.rate)
    ):
        return after
    after = after.but(pace=_stored(observe(pace, now, after.steps)))
    if after.own_device:
        return after.but(steps_per_second=round(_rate(after.pace) or 0, 2))
    return after.but(work_pace=_stored(observe(_pace(after.work_pace), after.harvested_seconds, after.steps)))


def account(draft: TaskDraft, placement: Placement, *, succeeded: bool) -> None:
    """Adds an ended attempt to the totals. One too short or too plain to show a pace tells by its length."""
    status = draft.status
    draft.set(
        ended_free_seconds=round(status.ended_free_seconds + placement.harvested_seconds, 1),
        ended_paid_seconds=round(status.ended_paid_seconds + held_seconds(draft, placement), 1),
    )
    resumed = draft.task.spec.checkpoint and any(each.index == placement.index for each in status.retries)
    if not succeeded or resumed or _paced_seconds(draft, placement):
        return
    known, pod = estimates(draft), draft.view.pods[placement.pod]
    end = min(draft.now, pod.exit.at + _VERDICT_LAG) if pod.exit else draft.now
    seconds = max((end - placement.placed_at).total_seconds() - (known.start_seconds or 0), 1)

    def mean(earlier: float | None, new: float) -> float:
        weight = 1 / min(status.succeeded + 1, _REMEMBERED_INDEXES)
        return round(new if earlier is None else earlier + weight * (new - earlier), 1)

    if placement.own_device:
        earlier = known.own_seconds if known.own_measured else None
        _estimate(draft, own_seconds=mean(earlier, seconds), own_measured=True)
        return
    _estimate(draft, bubble_seconds=mean(known.bubble_seconds, seconds))
    if placement.harvested_seconds and not known.own_measured:
        _estimate(draft, own_seconds=mean(known.own_seconds, placement.harvested_seconds))


def update_estimates(draft: TaskDraft) -> None:
    staying = [each for each in draft.status.placements if each.eviction is None]
    own = [each for each in staying if each.own_device]
    if seconds := _mean(_settled_seconds(draft, each) for each in own):
        _estimate(draft, own_seconds=seconds, own_measured=True)
    elif not estimates(draft).own_seconds and (seconds := _mean(_paced_seconds(draft, each) for each in own)):
        _estimate(draft, own_seconds=seconds)
    in_bubbles = [each for each in staying if not each.own_device]
    if seconds := _mean(_paced_seconds(draft, each) for each in in_bubbles):
        _estimate(draft, bubble_seconds=seconds)
    if not estimates(draft).own_measured and (
        seconds := _mean(_work_seconds(draft, each) for each in in_bubbles)
    ):
        _estimate(draft, own_seconds=seconds)


def report(draft: TaskDraft) -> None:
    status, completions = draft.status, draft.task.spec.completions
    steps = {retry.index: retry.checkpointed_steps for retry in status.retries}
    steps |= {each.index: each.steps for each in status.placements if each.steps}
    fractions = saved_fractions(draft)
    fractions |= {
        each.index: fraction for each in status.placements if (fraction := fraction_of(draft, each))
    }
    lengths = [each.total_steps for each in status.placements] + [each.total_steps for each in status.retries]
    percent = None
    if completions > 1 or not unfinished(draft) or fractions or any(lengths):
        done = fraction_done(completions, completions - unfinished(draft), fractions.values())
        percent = min(math.floor(100 * done + 1e-9), 99 if unfinished(draft) else 100)
    left = _seconds_left(draft) if status.phase == Phase.RUNNING else None
    draft.set(
        completed=f"{status.succeeded}/{completions}",
        active=len(status.placements),
        steps=status.completed_steps + sum(steps.values()),
        steps_per_second=round(sum(each.steps_per_second for each in status.placements), 2),
        progress_percent=percent,
        time_left_seconds=left,
        time_left=None if left is None else format_seconds(left),
        free_seconds=round(
            status.ended_free_seconds + sum(each.harvested_seconds for each in status.placements), 1
        ),
        paid_seconds=round(
            status.ended_paid_seconds + sum(held_seconds(draft, each) for each in status.placements), 1
        ),
    )


def estimates(draft: TaskDraft) -> Estimates:
    return draft.status.estimates or Estimates()


def own_seconds(draft: TaskDraft) -> float | None:
    """One index's time on a device of its own."""
    fallback = draft.task.spec.fallback
    stated = parse_seconds(fallback.run_time) if fallback and fallback.run_time else None
    return estimates(draft).own_seconds or stated


def index_seconds(draft: TaskDraft, placement: Placement) -> float | None:
    """One index's time where this pod is, by the wall clock and without its start."""
    if placement.own_device:
        return _paced_seconds(draft, placement) or own_seconds(draft)
    if seconds := _paced_seconds(draft, placement) or estimates(draft).bubble_seconds:
        return seconds
    alone, worked = own_seconds(draft), placement.harvested_seconds
    return alone * _age(draft, placement) / worked if alone and worked >= _LEAST_WORK_SECONDS else None


def fraction_of(draft: TaskDraft, placement: Placement) -> float:
    if placement.steps and (length := _length(draft, placement.total_steps)):
        return min(placement.steps / length, 1)
    if saved := saved_fractions(draft).get(placement.index):
        return saved
    seconds = index_seconds(draft, placement)
    if not seconds or not placement.state or _length(draft, placement.total_steps):
        return 0
    return min(
        max(_age(draft, placement) - (estimates(draft).start_seconds or 0), 0) / seconds, _MOST_BY_CLOCK
    )


def saved_fractions(draft: TaskDraft) -> dict[int, float]:
    return {
        retry.index: min(retry.checkpointed_steps / length, 1)
        for retry in draft.status.retries
        if retry.checkpointed_steps and (length := _length(draft, retry.total_steps))
    }


def unfinished(draft: TaskDraft) -> int:
    status = draft.status
    return draft.task.spec.completions - status.succeeded - len(parse_indexes(status.failed_indexes))


def held_seconds(draft: TaskDraft, placement: Placement) -> float:
    """How long the pod has had a device of its own."""
    if not placement.own_device or placement.started_at is None:
        return 0
    pod = draft.view.pods.get(placement.pod)
    end = pod.exit.at if pod and pod.exit and pod.finished else draft.now
    return max((end - placement.started_at).total_seconds(), 0)


def _seconds_left(draft: TaskDraft) -> int | None:
    status, start, workers = draft.status, estimates(draft).start_seconds or 0, []
    staying = [each for each in status.placements if each.eviction is None and each.node]
    for each in staying:
        if (seconds := index_seconds(draft, each)) is None:
            return None
        starting = 0 if each.pace else max(start - _age(draft, each), 0)
        pace = _pace(each.pace)
        since = min(max(draft.now.timestamp() - pace.at, 0), _OLDEST_READING_SECONDS) if pace else 0
        workers.append((max(starting + (1 - fraction_of(draft, each)) * seconds - since, 0), start + seconds))
    if not workers:
        return None
    placed = {each.index for each in staying}
    saved = sum(fraction for index, fraction in saved_fractions(draft).items() if index not in placed)
    left = sweep_seconds(workers, max(math.ceil(unfinished(draft) - len(workers) - saved), 0))
    # What bubbles would leave undone, a device of its own will do.
    if (
        status.finish_by
        and status.holds(ConditionType.ON_TIME)
        and not all(each.own_device for each in staying)
    ):
        left = min(left, (status.finish_by - draft.now).total_seconds())
    return min(max(math.ceil(left), 0), _LONGEST_SECONDS)


def _length(draft: TaskDraft, total_steps: int) -> float:
    """A loop that tells no length is taken to be as long as those of the indexes that have succeeded."""
    return total_steps or draft.status.completed_steps / max(draft.status.succeeded, 1)


def _paced_seconds(draft: TaskDraft, placement: Placement) -> float | None:
    rate = _rate(placement.pace)
    return _length(draft, placement.total_steps) / rate or None if rate else None


def _settled_seconds(draft: TaskDraft, placement: Placement) -> float | None:
    pace, seconds = _pace(placement.pace), _paced_seconds(draft, placement)
    return seconds if pace and seconds and pace.age >= min(_SETTLING_SECONDS, seconds / 4) else None


def _work_seconds(draft: TaskDraft, placement: Placement) -> float | None:
    """A step takes at least its time on the device, and at least its own time, which includes the host's."""
    if not _rate(placement.pace):
        return None
    # A task that is not frozen between bubbles counts its waits for them as a step's time.
    timed = placement.suspend_mode is SuspendMode.POD or placement.gate == Gate.STEP
    pace = _pace(placement.work_pace)
    on_device = pace.seconds / pace.gained if pace and pace.gained else 0
    step = max(on_device, (placement.step_seconds or 0) if timed else 0)
    return _length(draft, placement.total_steps) * step or None


def _age(draft: TaskDraft, placement: Placement) -> float:
    since = (placement.started_at or draft.now) if placement.own_device else placement.placed_at
    return (draft.now - since).total_seconds()


def _estimate(draft: TaskDraft, **changes: float) -> None:
    draft.set(estimates=estimates(draft).but(**changes))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return round(fmean(known), 1) if known else None


def _pace(stored: Sequence[float]) -> Pace | None:
    return Pace(*stored) if stored else None


def _rate(stored: Sequence[float]) -> float | None:
    return Pace(*stored).rate if stored else None


def _stored(pace: Pace) -> tuple[float, ...]:
    return tuple(round(float(value), 6) for value in astuple(pace))
