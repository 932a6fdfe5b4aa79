"""Keeps a task whose pods may never start from taking slots, and from evicting tasks that work."""

import math
from dataclasses import dataclass
from datetime import timedelta

from freeride_api.task import Placement
from freeride_operator.tasks.view import TaskDraft

# After this it may evict again, or on a full cluster it would never learn that its Secret has appeared.
_DISTRUST = timedelta(minutes=15)


@dataclass(frozen=True)
class Trust:
    """How many more pods a task may have now, and for how many of them it may evict other tasks."""

    pods: float
    evictions: float

    def after_one(self) -> "Trust":
        return Trust(self.pods - 1, max(self.evictions - 1, 0))


def forget_start_failure(draft: TaskDraft) -> None:
    """Once a later pod has started."""
    failure = draft.status.start_failure
    started = (each for each in draft.status.placements if _has_started(draft, each))
    if failure and any(each.placed_at >= failure.at for each in started):
        draft.set(start_failure=None)


def trust_in(draft: TaskDraft) -> Trust:
    # A pod that queues for a device of its own has shown nothing, and takes nothing.
    placements, failure = [each for each in draft.status.placements if each.node], draft.status.start_failure
    if failure and len(placements) < len(draft.status.placements):
        return Trust(0, 0)
    starting = [each for each in placements if not _has_started(draft, each)]
    troubled = any(pod.trouble for pod in draft.view.pods_of(starting))
    if failure is None and not troubled:
        proven = len(starting) < len(placements)
        return Trust(math.inf, math.inf if proven else int(not starting))
    if starting:
        return Trust(0, 0)
    return Trust(1, int(failure is not None and draft.reached(failure.at + _DISTRUST)))


def _has_started(draft: TaskDraft, placement: Placement) -> bool:
    if (pod := draft.view.pods.get(placement.pod)) is None:
        return False
    return not pod.exit.before_start if pod.exit else pod.at_work or pod.phase == "Running"
