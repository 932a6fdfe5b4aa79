"""Works out how long the rest of a task would take in bubbles and on devices of its own."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from statistics import fmean

from freeride_api.quantity import parse_seconds
from freeride_api.states import Interface
from freeride_api.task import Placement, SideTask
from freeride_api.time_left import sweep_seconds
from freeride_operator.tasks import checkpoints, progress
from freeride_operator.tasks.deadlines import Outlook
from freeride_operator.tasks.view import TaskDraft

_USUAL_START_SECONDS = 20
# For reports, plans and the scheduler.
_LAG_SECONDS = 10


def finish_by(task: SideTask) -> datetime | None:
    if (fallback := task.spec.fallback) is None:
        return None
    created, within = task.metadata.creation_timestamp, fallback.finish_within
    after_creation = created + timedelta(seconds=parse_seconds(within)) if created and within else None
    return min(filter(None, (fallback.finish_by, after_creation)), default=None)


def is_resumable(draft: TaskDraft, placement: Placement) -> bool:
    """Whether a move is known to keep its work. Nothing shows that of a plain program."""
    return draft.task.spec.checkpoint is not None and placement.interface != Interface.IMPERATIVE


def move_seconds(draft: TaskDraft) -> float:
    grace = checkpoints.wanted_grace_seconds(draft.task, draft.task.spec.template["spec"])
    start = progress.estimates(draft).start_seconds or _USUAL_START_SECONDS
    return min(grace, draft.settings.side_grace_seconds) + start + _LAG_SECONDS


def outlook_of(draft: TaskDraft, deadline: datetime, devices: int, *, trainer_starting: bool) -> Outlook:
    """`devices` is how many of its own it has, or could have."""
    placements, known = draft.status.placements, progress.estimates(draft)
    saved = progress.saved_fractions(draft)
    done = saved | {each.index: progress.fraction_of(draft, each) for each in placements}
    kept = saved | {
        each.index: done[each.index] for each in placements if each.own_device or is_resumable(draft, each)
    }
    own = {each.index for each in placements if each.own_device and each.state}
    harvesting = [each for each in placements if not each.own_device]
    paces = list(filter(None, (progress.index_seconds(draft, each) for each in harvesting)))
    in_bubbles = fmean(paces) if paces else known.bubble_seconds
    width = len(harvesting) or draft.task.spec.parallelism
    return Outlook(
        allowed=(deadline - (draft.task.metadata.creation_timestamp or draft.now)).total_seconds(),
        left=(deadline - draft.now).total_seconds(),
        move=move_seconds(draft),
        on_device=_seconds(draft, progress.own_seconds(draft), kept, own, max(devices, 1)),
        in_bubbles=_seconds(draft, in_bubbles, done, {each.index for each in harvesting}, width),
        measured=known.own_measured,
        resumable=all(is_resumable(draft, each) and not each.parked for each in harvesting)
        or progress.unfinished(draft) > 2 * width,
        trainer_starting=trainer_starting,
    )


def _seconds(
    draft: TaskDraft, each: float | None, done: Mapping[int, float], started: set[int], width: int
) -> float | None:
    """For all that is left, `width` indexes at a time, if one takes `each`."""
    unfinished, start = progress.unfinished(draft), progress.estimates(draft).start_seconds or 0
    if each is None or not unfinished:
        return None
    width = min(width, unfinished, draft.task.spec.parallelism)
    begun = sorted(done, key=lambda index: (index not in started, -done[index]))
    busy = [(1 - done[index]) * each + start * (index not in started) for index in begun]
    # Those that must wait for a worker, though begun, go to the first that is free.
    workers = busy[:width] + [0.0] * (width - len(busy))
    for seconds in busy[width:]:
        workers[workers.index(min(workers))] += seconds
    return sweep_seconds([(seconds, start + each) for seconds in workers], unfinished - len(busy))
