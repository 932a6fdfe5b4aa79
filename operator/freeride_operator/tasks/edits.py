"""What an edit of its spec does to a task."""

import hashlib
import json
from contextlib import suppress

from freeride_api.names import ConditionType, Reason
from freeride_api.quantity import parse_seconds
from freeride_api.task import Placement, SideTask
from freeride_operator.objects.templates import TemplateError
from freeride_operator.tasks.view import TaskDraft


def take_in_edits(draft: TaskDraft) -> None:
    task, status = draft.task, draft.status
    edited = task.status.observed_generation != task.metadata.generation
    if edited:
        # An edit may be the remedy, and should not have to sit out a delay.
        retries = tuple(retry.but(not_before=min(draft.now, retry.not_before)) for retry in status.retries)
        draft.set(retries=retries, start_failure=None, unfit_devices=(), avoided_nodes=())
        failure = status.condition(ConditionType.FAILED)
        if failure and failure.reason == Reason.INVALID_TEMPLATE:
            others = tuple(each for each in status.conditions if each is not failure)
            draft.set(completion_time=None, conditions=others)
    if draft.finished or (status.revision and not edited):
        return
    with suppress(TemplateError):  # it is too large, which its first pod will tell
        revision = _revision_of(task)
        # The pods of an earlier operator have no revision, and their template could not be edited.
        placements = tuple(each.but(revision=each.revision or revision) for each in status.placements)
        draft.set(revision=revision, placements=placements)
        if status.revision not in ("", revision):
            draft.set(estimates=None)


def with_raised_quota(draft: TaskDraft, placement: Placement) -> Placement:
    """A gate enforces the quota, so a pod takes a higher one as it runs, if its device has room."""
    wanted = draft.task.spec.gpu_memory_bytes or 0
    if placement.eviction or not placement.quota_bytes < wanted <= placement.quota_ceiling_bytes:
        return placement
    host = draft.view.hosts().get(placement.node)
    device = next((each for each in (host.devices if host else ()) if each.id == placement.device), None)
    if device is None:
        return placement
    raised = sum(wanted - each.quota_bytes for each in draft.before.placements if each.device == device.id)
    lent = max(device.lendable_bytes - device.offered_bytes, 0) if placement.can_park else 0
    return (
        placement.but(quota_bytes=wanted, profiling=False)
        if raised <= device.free_bytes + lent
        else placement
    )


def _revision_of(task: SideTask) -> str:
    interval = task.spec.checkpoint and parse_seconds(task.spec.checkpoint.interval)
    text = json.dumps([dict(task.spec.template), interval], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]
