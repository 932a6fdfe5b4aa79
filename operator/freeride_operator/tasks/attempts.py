"""Follows a task's attempts, and keeps the account of those that end."""

from datetime import timedelta

from freeride_api.indexes import format_indexes, parse_indexes
from freeride_api.names import PLACEMENT_ANNOTATION, ConditionType, Reason
from freeride_api.node import Eviction
from freeride_api.quantity import format_bytes
from freeride_api.states import Blame, EvictionReason, Interface
from freeride_api.task import AvoidedNode, EndedAttempt, Placement, Retry, StartFailure, UnfitDevice
from freeride_operator.objects.pods import Pod
from freeride_operator.plan import backoff
from freeride_operator.tasks import checkpoints, profiling, progress
from freeride_operator.tasks.edits import with_raised_quota
from freeride_operator.tasks.endings import Ending, Outcome, ending_of, eviction_of, fault_in
from freeride_operator.tasks.readings import announce_loss, refreshed
from freeride_operator.tasks.view import TaskDraft

_ASKED_FOR = (
    EvictionReason.SUSPENDED,
    EvictionReason.QUOTA_CHANGED,
    EvictionReason.EDITED,
    EvictionReason.FALLING_BACK,
    EvictionReason.BUBBLES_SUFFICE,
    EvictionReason.SCALED_DOWN,
    EvictionReason.TASK_ENDED,
)
_CANNOT_START = (EvictionReason.IMAGE_UNAVAILABLE, EvictionReason.CONTAINER_CANNOT_START)
_MISCONDUCT = tuple(reason for reason in EvictionReason if reason.blame is Blame.MISCONDUCT)
_AVOIDANCE = timedelta(minutes=2)
_LAST_REPORT_PATIENCE = timedelta(seconds=5)
_STALLED_AFTER_EVICTIONS = 3
_ENDED_ATTEMPTS = 8
# A plain program's checkpoints cannot be seen. Having run this long, it is taken to have made one.
_PRESUMED_PROGRESS_SECONDS = 30


def follow_attempts(draft: TaskDraft) -> None:
    kept = []
    for before in draft.status.placements:
        placement = with_raised_quota(draft, refreshed(draft, before))
        checkpoints.announce_start(draft, before, placement)
        if placement.parks and not before.parks:
            draft.event(Reason.PARKED, f"pod {placement.pod} gave its device memory back, and keeps its work")
        if placement.eviction is None and (eviction := eviction_of(draft, placement)):
            placement = evict(draft, placement, eviction)
        if pod := draft.view.pods.get(placement.pod):
            _tend(draft, placement, pod)
        ending = ending_of(draft, placement)
        if ending and _lacks_last_report(draft, placement):
            stopped_at = placement.stopped_at or draft.now
            if not draft.reached(stopped_at + _LAST_REPORT_PATIENCE):
                placement, ending = placement.but(stopped_at=stopped_at), None
        _profile(draft, placement, succeeded=ending is not None and ending.outcome is Outcome.SUCCEEDED)
        if ending is None:
            kept.append(placement)
        else:
            _account(draft, placement, ending)
    ended = (
        each.but(log=each.log or draft.view.log_of(each.pod).text) for each in draft.status.ended_attempts
    )
    draft.set(placements=tuple(kept), ended_attempts=tuple(ended))


def evict(draft: TaskDraft, placement: Placement, eviction: Eviction) -> Placement:
    placement = placement.but(eviction=eviction)
    draft.set(
        placements=tuple(placement if each.pod == placement.pod else each for each in draft.status.placements)
    )
    where = f"pod {placement.pod} on {placement.node or 'no node'}"
    draft.event(Reason.EVICTED, f"{eviction.reason}: {eviction.message} ({where})")
    if pod := draft.view.pods.get(placement.pod):
        draft.delete([pod])
    return placement


def _lacks_last_report(draft: TaskDraft, placement: Placement) -> bool:
    """A loop saves just before it exits, and the kubelet may tell of the exit before the sidecar does."""
    saves = draft.task.spec.checkpoint is not None and placement.interface == Interface.ITERATIVE
    report = draft.view.report_of(placement)
    return saves and report is not None and not report.ended and placement.node not in draft.view.absences


def _tend(draft: TaskDraft, placement: Placement, pod: Pod) -> None:
    if placement.eviction:
        unsaved = placement.steps > placement.checkpointed_steps or _has_run_long(draft, placement)
        wanted = placement.eviction.reason == EvictionReason.TRAINER_NEEDS_DEVICE
        # A trainer does not wait out the grace of a pod that has nothing to save.
        (draft.hurry if wanted and not (draft.task.spec.checkpoint and unsaved) else draft.delete)([pod])
    elif pod.unended and pod.notice not in ("", placement.notice):
        draft.annotate(pod, {PLACEMENT_ANNOTATION: placement.notice})


def _has_run_long(draft: TaskDraft, placement: Placement) -> bool:
    return placement.harvested_seconds + progress.held_seconds(draft, placement) >= _PRESUMED_PROGRESS_SECONDS


def conclude(draft: TaskDraft, detail: str = "") -> None:
    """Ends the task if its indexes have all ended, or too many have failed."""
    status, spec = draft.status, draft.task.spec
    if status.succeeded >= spec.completions:
        draft.complete(f"{status.succeeded} of {spec.completions} indexes succeeded")
    elif failure := spec.failure_limits.failure(
        status.failed, parse_indexes(status.failed_indexes), status.succeeded
    ):
        draft.fail(failure[0], failure[1] + detail)


def report_stalls(draft: TaskDraft) -> None:
    checkpoint = draft.task.spec.checkpoint
    saved = {placement.index: placement.checkpointed_steps for placement in draft.status.placements}
    for retry in draft.status.retries:
        unsaved = saved.get(retry.index, 0) <= retry.checkpointed_steps
        if unsaved and retry.evictions >= _STALLED_AFTER_EVICTIONS:
            remedy = "" if checkpoint else "; without spec.checkpoint it starts over each time"
            message = (
                f"index {retry.index} was evicted {retry.evictions} times in a row without saving progress,"
                f" last for {retry.reason}: {retry.message}{remedy}"
            )
            draft.condition(ConditionType.STALLED, True, Reason.EVICTED_WITHOUT_PROGRESS, message)
            return
    if draft.status.condition(ConditionType.STALLED):
        draft.condition(ConditionType.STALLED, False, Reason.PROGRESSING, "it has saved progress again")


def _profile(draft: TaskDraft, placement: Placement, *, succeeded: bool) -> None:
    before = draft.status.profile
    after = profiling.observed(before, placement, succeeded=succeeded)
    draft.set(profile=after)
    if after and after.quota_bytes and not (before and before.quota_bytes):
        peak, quota = format_bytes(after.peak_memory_bytes), format_bytes(after.quota_bytes)
        draft.event(Reason.PROFILED, f"it used at most {peak}, so its next pods get a quota of {quota}")


def _account(draft: TaskDraft, placement: Placement, ending: Ending) -> None:
    status = draft.status
    others = tuple(retry for retry in status.retries if retry.index != placement.index)
    if ending.outcome is not Outcome.REFUSED:
        draft.set(last_placement=placement)
        progress.account(draft, placement, succeeded=ending.outcome is Outcome.SUCCEEDED)
    if ending.outcome is Outcome.SUCCEEDED:
        done = parse_indexes(status.completed_indexes) | {placement.index}
        draft.set(
            completed_indexes=format_indexes(done),
            succeeded=len(done),
            completed_steps=status.completed_steps
            + max(placement.steps, placement.total_steps * placement.own_device),
            retries=others,
        )
        return
    first = Retry(index=placement.index, not_before=draft.now, reason="")
    earlier = next((retry for retry in status.retries if retry.index == placement.index), first)
    retry = _retry(draft, placement, ending, earlier)
    draft.set(retries=(*others, retry))
    if ending.outcome is not Outcome.REFUSED:
        ended = EndedAttempt(
            index=placement.index,
            pod=placement.pod,
            reason=ending.reason,
            message=retry.message,
            ended_at=draft.now,
        )
        draft.set(ended_attempts=(*status.ended_attempts, ended)[-_ENDED_ATTEMPTS:])
    if ending.outcome is Outcome.FAILED:
        _count_failure(draft, placement, ending)
    elif ending.outcome is Outcome.EVICTED:
        _count_eviction(draft, placement, ending)
        announce_loss(draft, placement)
        repeated = earlier.reason == ending.reason and retry.evictions > _STALLED_AFTER_EVICTIONS
        # Until an index has succeeded, each CannotFit is on another device.
        searching = ending.reason == EvictionReason.CANNOT_FIT and not status.succeeded
        if repeated and ending.reason in _MISCONDUCT and not searching:
            cause = f"{ending.reason}: {ending.message}"
            _spend_retry(draft, placement.index, f"pod {placement.pod} was evicted again for {cause}")


def _count_failure(draft: TaskDraft, placement: Placement, ending: Ending) -> None:
    ours = draft.task.spec.gpu_memory is None and not placement.own_device
    cramped = ours and profiling.was_near_quota(placement)
    if cramped or (ours and not placement.profiling):
        draft.set(profile=profiling.outgrown(draft.status.profile, placement))
    if cramped:
        excuse = f"it had filled the {format_bytes(placement.quota_bytes)} chosen for it, and gets more"
        draft.event(Reason.POD_FAILED, f"{ending.message}; {excuse}")
    else:
        _spend_retry(draft, placement.index, ending.message)


def _spend_retry(draft: TaskDraft, index: int, message: str) -> None:
    status, limits = draft.status, draft.task.spec.failure_limits
    retries = {retry.index: retry for retry in status.retries}
    failures = retries[index].failures + 1
    retries[index] = retries[index].but(failures=failures)
    draft.event(Reason.POD_FAILED, message)
    if limits.ends_index(failures):
        del retries[index]
        draft.set(failed_indexes=format_indexes(parse_indexes(status.failed_indexes) | {index}))
        limit = f"backoffLimitPerIndex is {limits.backoff_limit_per_index}"
        draft.event(
            Reason.INDEX_FAILED, f"index {index} is given up: {failures} of its pods failed, and {limit}"
        )
    draft.set(failed=status.failed + 1, retries=tuple(retries.values()))
    conclude(draft, f"; {message}")


def _count_eviction(draft: TaskDraft, placement: Placement, ending: Ending) -> None:
    status, reason, message, node = draft.status, ending.reason, ending.message, placement.node
    draft.set(evictions=status.evictions + 1)
    if reason == EvictionReason.CANNOT_FIT:
        unfit = UnfitDevice(
            device=placement.device, trainer_pod_uid=placement.trainer_pod_uid, message=message
        )
        draft.set(unfit_devices=(*status.unfit_devices, unfit))
    elif reason == EvictionReason.QUOTA_EXCEEDED and draft.task.spec.gpu_memory is None:
        draft.set(profile=profiling.outgrown(status.profile, placement))
    elif reason in _CANNOT_START:
        draft.set(start_failure=StartFailure(reason=reason, message=message, node=node, at=draft.now))
    elif placement.own_device:
        return
    elif reason == EvictionReason.UNSCHEDULABLE or (
        # A fault that the node reports keeps pods away by itself, and for no longer than it lasts.
        reason == EvictionReason.NODE_FAULT and not fault_in(draft.view.node_status(node), placement.device)
    ):
        avoided = AvoidedNode(node=node, until=draft.now + _AVOIDANCE, message=message)
        draft.set(avoided_nodes=(*(each for each in status.avoided_nodes if each.node != node), avoided))


def _retry(draft: TaskDraft, placement: Placement, ending: Ending, earlier: Retry) -> Retry:
    setbacks, evictions, saved = earlier.setbacks, earlier.evictions, earlier.checkpointed_steps
    unseen = draft.task.spec.checkpoint is not None and placement.interface == Interface.IMPERATIVE
    presumed = unseen and _has_run_long(draft, placement)
    if checkpoints.started_afresh(placement):
        saved = 0
    if placement.checkpointed_steps > saved or presumed:
        setbacks = evictions = 0
    elif ending.reason not in _ASKED_FOR:
        setbacks += 1
        has_run = bool(placement.state) and ending.reason not in _CANNOT_START
        evictions += ending.outcome is Outcome.EVICTED and has_run
    if ending.reason in _ASKED_FOR:
        delay = timedelta()
    elif ending.outcome is Outcome.EVICTED and not EvictionReason(ending.reason).is_tasks_own:
        # A first eviction that is no fault of the task's costs it no time.
        delay = backoff(max(setbacks - 1, 0))
    else:
        delay = backoff(max(setbacks, 1))
    return earlier.but(
        not_before=draft.now + delay,
        reason=ending.reason,
        message=ending.message[:600],
        setbacks=setbacks,
        evictions=evictions,
        checkpointed_steps=max(saved, placement.checkpointed_steps),
        total_steps=placement.total_steps or earlier.total_steps,
    )
