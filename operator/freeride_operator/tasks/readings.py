"""Brings a placement up to date with what its pod, its sidecar or its log says."""

from datetime import timedelta

from freeride_api.names import Reason
from freeride_api.node import Progress
from freeride_api.states import EvictionReason, Interface, Start, TaskState
from freeride_api.task import Placement
from freeride_operator.objects.pods import Pod
from freeride_operator.tasks import progress
from freeride_operator.tasks.view import TaskDraft

_SILENCE = timedelta(seconds=60)
_SILENT = (
    "its log has no progress: a program without the SDK reports none, nor does one that has yet to reach its"
    " loop, or whose container's first process has all of its output redirected"
)


def refreshed(draft: TaskDraft, placement: Placement) -> Placement:
    pod = draft.view.pods.get(placement.pod)
    # Anyone who can read the status could have made a pod of this name first.
    if placement.pod_uid is None and pod is not None and pod.uid in draft.view.created:
        placement = placement.but(pod_uid=pod.uid)
    if not placement.own_device:
        return _from_sidecar(draft, placement)
    return _from_log(
        draft, _from_pod(draft, placement, pod) if pod and pod.uid == placement.pod_uid else placement
    )


def _from_sidecar(draft: TaskDraft, before: Placement) -> Placement:
    view, placement = draft.view, before
    if report := view.report_of(placement):
        # A sidecar that has been replaced must not cause a second announcement.
        start = {} if report.start else {"start": placement.start, "loaded_steps": placement.loaded_steps}
        placement = placement.but(**{name: getattr(report, name) for name in Progress.model_fields} | start)
        node = view.node_status(placement.node)
        placement = progress.with_reading(draft, before, placement, node.updated_at)
        device = node.device(placement.device)
        holder = device.owner if device else None
        job = view.job_of_trainer(holder) if holder and placement.can_park and not report.eviction else None
        if job and job.metadata.key == placement.job:
            placement = placement.but(trainer_pod_uid=holder)
    return placement.but(steps_per_second=0) if placement.node in view.absences else placement


def _from_pod(draft: TaskDraft, placement: Placement, pod: Pod) -> Placement:
    if pod.node and not placement.node:
        placement = placement.but(node=pod.node, started_at=pod.scheduled_at or draft.now)
    if pod.at_work and not placement.state:
        placement = placement.but(state=TaskState.RUNNING, interface=Interface.IMPERATIVE)
    return placement


def _from_log(draft: TaskDraft, before: Placement) -> Placement:
    if (loop := draft.view.log_of(before.pod).report) is None:
        return _with_silence_noted(draft, before)
    had_saved = any(each.index == before.index and each.checkpointed_steps for each in draft.status.retries)
    after = before.but(
        state=TaskState.RUNNING,
        interface=Interface.ITERATIVE,
        message="",
        steps=loop.steps,
        total_steps=loop.total,
        checkpointed_steps=loop.saved,
        loaded_steps=loop.loaded,
        start=Start.RESUMED if loop.loaded else Start.OTHER_WORK if had_saved else before.start,
    )
    return progress.with_reading(draft, before, after, loop.at)


def _with_silence_noted(draft: TaskDraft, placement: Placement) -> Placement:
    since = (
        placement.started_at if placement.state and not (placement.message or placement.eviction) else None
    )
    if since is None or placement.steps or not draft.reached(since + _SILENCE):
        return placement
    draft.event(Reason.NO_PROGRESS_REPORTED, f"pod {placement.pod}: {_SILENT}")
    return placement.but(message=_SILENT)


def announce_loss(draft: TaskDraft, placement: Placement) -> None:
    """Says what a pod that was evicted from a device of its own has not saved."""
    eviction = placement.eviction
    if not placement.own_device or eviction is None or eviction.reason == EvictionReason.TASK_ENDED:
        return
    killed, steps, saved = (
        draft.view.log_of(placement.pod).killed,
        placement.steps,
        placement.checkpointed_steps,
    )
    if steps <= saved and not (killed and draft.task.spec.checkpoint):
        return
    if draft.task.spec.checkpoint is None:
        cause = "without spec.checkpoint it starts over"
    elif killed:
        cause = (
            "it was killed at the end of its grace period;"
            " raise checkpoint.grace, and see that its node has a sidecar"
        )
    else:
        cause = "its log shows no later checkpoint"
    loss = f"had done {steps} steps and saved {saved}" if steps > saved else "may not have saved its work"
    draft.event(Reason.WORK_LOST, f"pod {placement.pod} {loss}: {cause}")
