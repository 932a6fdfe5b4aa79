"""When an attempt must be evicted, and how it ended."""

from dataclasses import dataclass, replace
from datetime import timedelta
from enum import Enum, auto

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.names import Reason
from freeride_api.node import Eviction, NodeStatus
from freeride_api.quantity import format_bytes
from freeride_api.states import DeviceState, EvictionReason
from freeride_api.task import Placement, SideTask, TaskStatus
from freeride_operator.objects.pods import Pod, Trouble
from freeride_operator.settings import SWITCHED_OFF
from freeride_operator.tasks.view import TaskDraft, TaskView

# A sidecar that reports this long after an exit, and does not mention the pod, never evicted it.
_REPORT_LAG = timedelta(seconds=15)
# A fault of MPS ends its clients at once, and the sidecar takes this long to find and report it.
_FAULT_LAG = timedelta(seconds=5)
_VERDICT_PATIENCE = timedelta(seconds=120)
# Longer than the warden's. This ends what it missed: it may be away too, and knows no pod that started since.
_ABSENCE_PATIENCE = timedelta(seconds=45)
SCHEDULING_PATIENCE = timedelta(seconds=20)
# How long a pod that does not start keeps its slot: if the kubelet gives a cause that will not pass, if it
# gives one that may, and if it gives none, as while it pulls a large image.
_HOPELESS_START = timedelta(seconds=20)
_TROUBLED_START = timedelta(minutes=5)
_SILENT_START = timedelta(minutes=30)


class Outcome(Enum):
    """What an attempt counts as."""

    SUCCEEDED = auto()
    FAILED = auto()
    EVICTED = auto()
    REFUSED = auto()  # no pod came of it


@dataclass(frozen=True)
class Ending:
    """How an attempt ended, and why."""

    outcome: Outcome
    reason: str = ""
    message: str = ""


def eviction_of(draft: TaskDraft, placement: Placement) -> Eviction | None:
    """Why this attempt's pod is to be deleted, if it is."""
    task, view = draft.task, draft.view
    pod, report = view.pods.get(placement.pod), view.report_of(placement)
    absence = None if placement.own_device else view.absences.get(placement.node)
    unwatched = absence and absence.certain and pod and pod.unended
    if absence and unwatched and draft.reached(absence.since + _ABSENCE_PATIENCE):
        return because(EvictionReason.SIDECAR_LOST, absence.message)
    if _breach(task, placement, view):
        return None
    if report and report.eviction:
        # Deleting the pod any sooner would cut short the sidecar's window for a checkpoint.
        return report.eviction if report.ended or pod is None or pod.finished else None
    if placement.pod_uid is None and pod is not None:
        return because(EvictionReason.UNVERIFIED, "the operator cannot tell that it created this pod")
    # The scheduler marks a pod first, and deletes it a moment later.
    if placement.own_device and pod and "preempting" in pod.disruption:
        return because(EvictionReason.TRAINER_NEEDS_DEVICE, pod.disruption)
    if placement.pod_uid is not None and (pod is None or pod.uid != placement.pod_uid or pod.delete_by):
        return because(EvictionReason.DELETED, (pod and pod.disruption) or "its pod was deleted")
    if need := view.allowance.victims.get(placement.pod):
        return because(EvictionReason.TRAINER_NEEDS_QUOTA, need)
    if pod and pod.node_fault:
        return because(EvictionReason.NODE_FAULT, f"its node could not start it: {pod.node_fault}")
    if pod and (pod.rejection or pod.disruption):
        cause = EvictionReason.REJECTED if pod.rejection else EvictionReason.INTERRUPTED
        return because(cause, pod.rejection or pod.disruption)
    if (
        pod
        and pod.failed
        and not placement.own_device
        and (fault := fault_in(view.node_status(placement.node), placement.device))
    ):
        return because(EvictionReason.NODE_FAULT, f"its node has a fault ({fault}), and {pod.failure}")
    if pod and (pod.finished or pod.exit):
        return _unexplained_exit(draft, placement, pod)
    unwanted = _unwanted(draft, placement)
    # The program has ended by itself, and the kubelet has yet to say how.
    if unwanted and report and report.ended and not (draft.finished or task.spec.suspend):
        return None
    # A pod may queue for a device of its own for as long as it has nothing better.
    return unwanted or (_failure_to_start(draft, pod) if pod and placement.node else None)


def ending_of(draft: TaskDraft, placement: Placement) -> Ending | None:
    """Nothing until the device is free again, and it is certain whether the exit was an eviction."""
    view, pod = draft.view, draft.view.pods.get(placement.pod)
    if eviction := placement.eviction:
        stopped = pod is None or draft.has_stopped(pod)
        return Ending(Outcome.EVICTED, eviction.reason, eviction.message) if stopped else None
    if pod is None:
        refusal = view.refusal if placement.pod_uid is None else None
        return Ending(Outcome.REFUSED, Reason.CREATE_FAILED, refusal.message) if refusal else None
    if not draft.has_ended(pod):
        return None
    if breach := _breach(draft.task, placement, view):
        return Ending(Outcome.FAILED, Reason.POD_FAILED, breach)
    if not _has_verdict(placement, pod, view):
        return None
    if not pod.failed:
        return Ending(Outcome.SUCCEEDED)
    under_mps = not placement.own_device and view.node_status(placement.node).mps
    if pod.exit and under_mps and not draft.reached(pod.exit.at + _FAULT_LAG):
        return None
    unasked = pod.exit is not None and pod.exit.code == names.EVICTED_EXIT_CODE
    remark = "; that code says that it was evicted, and it was not" if unasked else ""
    return Ending(Outcome.FAILED, Reason.POD_FAILED, pod.failure + remark)


def _breach(task: SideTask, placement: Placement, view: TaskView) -> str:
    """The limit of the task's own for which its pod is ended. That is a failure, and the pod stays."""
    pod, report = view.pods.get(placement.pod), view.report_of(placement)
    if pod is None or pod.uid != placement.pod_uid or pod.delete_by:
        return ""
    if pod.overuse:
        return pod.failure
    eviction = report.eviction if report and task.spec.gpu_memory_bytes == placement.quota_bytes else None
    if eviction and eviction.reason == EvictionReason.QUOTA_EXCEEDED:
        usage = eviction.message.removesuffix("; raise gpuMemory")
        return f"pod {pod.name} failed: {eviction.reason}: {usage}; raise spec.gpuMemory"
    return ""


def fault_in(node: NodeStatus, device_id: str) -> str:
    """What the sidecar reports that would make any side pod on this device fail."""
    if node.problems:
        return node.problems[0]
    if node.mps and not node.mps.healthy:
        return f"MPS does not work: {node.mps.message}"
    device = node.device(device_id)
    if device and device.state == DeviceState.FAULTED:
        return device.problem or device.message or f"{device.id} is faulted"
    return device.problem if device else ""


def _failure_to_start(draft: TaskDraft, pod: Pod) -> Eviction | None:
    if pod.at_work:
        return None
    trouble = pod.trouble
    if trouble and trouble.on_every_node:
        trouble = replace(trouble, reason=Reason.CONTAINER_CANNOT_START)
    if trouble and trouble.reason is Reason.UNSCHEDULABLE:
        patience = SCHEDULING_PATIENCE
    elif trouble:
        # One pod is enough to see it pass, and the others' slots can do work meanwhile.
        pods = draft.view.pods_of(each for each in draft.status.placements if not each.eviction)
        first = next((each for each in pods if each.trouble), pod)
        patience = _TROUBLED_START if not trouble.lasting and first.uid == pod.uid else _HOPELESS_START
    elif pod.phase == "Pending" and not pod.initializing:
        patience = _SILENT_START if pod.node else _TROUBLED_START
        what = "has not started" if pod.node else "was taken up by no scheduler"
        trouble = Trouble(Reason.CONTAINER_CANNOT_START, f"{what} in {patience.seconds // 60} minutes")
    else:
        return None
    waited = draft.reached((trouble.since or pod.created_at) + patience)
    return because(EvictionReason(trouble.reason), f"its pod {trouble.message}") if waited else None


def because(cause: EvictionReason, message: str) -> Eviction:
    return Eviction(reason=cause, message=message[:400])


def _has_verdict(placement: Placement, pod: Pod, view: TaskView) -> bool:
    """A plain program may exit 0 on an eviction's SIGTERM, so an exit code alone proves nothing."""
    if pod.exit is None or pod.exit.before_start or placement.own_device:
        return True
    if report := view.report_of(placement):
        return report.ended and report.eviction is None
    node = view.node_status(placement.node)
    # A sidecar that cannot read its devices knows nothing of their tasks.
    return bool(node.devices and node.updated_at and node.updated_at >= pod.exit.at + _REPORT_LAG)


def _unexplained_exit(draft: TaskDraft, placement: Placement, pod: Pod) -> Eviction | None:
    if _has_verdict(placement, pod, draft.view):
        return None
    # This is how the warden's eviction looks, and no verdict could make it a success.
    if pod.failed and (absence := draft.view.absences.get(placement.node)):
        return because(EvictionReason.SIDECAR_LOST, absence.message)
    if draft.reached((pod.exit.at if pod.exit else pod.created_at) + _VERDICT_PATIENCE):
        return because(
            EvictionReason.SIDECAR_LOST, f"no sidecar on {placement.node} said whether it ran to its end"
        )
    return None


def _unwanted(draft: TaskDraft, placement: Placement) -> Eviction | None:
    spec = draft.task.spec
    if draft.finished:
        return because(EvictionReason.TASK_ENDED, "the task has ended")
    if spec.suspend:
        return because(EvictionReason.SUSPENDED, "spec.suspend is true")
    if not draft.settings.harvest:
        return because(EvictionReason.HARVEST_DISABLED, SWITCHED_OFF)
    if placement.revision != draft.status.revision:
        return because(EvictionReason.EDITED, "its template or its checkpoint.interval has changed")
    if _is_surplus(draft.before, placement, spec.parallelism):
        return because(EvictionReason.SCALED_DOWN, f"spec.parallelism is now {spec.parallelism}")
    if not placement.own_device:
        return _unwanted_in_bubbles(draft, placement)
    if placement.pod_uid and placement.pod_uid in draft.view.reclaimed():
        return because(EvictionReason.TRAINER_NEEDS_DEVICE, "a trainer is waiting for its device")
    return None if spec.fallback else because(EvictionReason.EDITED, "spec.fallback was removed")


def _unwanted_in_bubbles(draft: TaskDraft, placement: Placement) -> Eviction | None:
    spec, job = draft.task.spec, draft.view.job_of_trainer(placement.trainer_pod_uid)
    if job is None and placement.can_park and placement.state:
        # It waits, parked, for the job's next trainer. Its sidecar says when that has taken too long.
        job = draft.view.job_named(placement.job)
        job = None if job is None or job.status.completion_time or job.spec.suspend else job
        if job and _has_moved(job, placement, draft.view.node_status(placement.node)):
            return because(
                EvictionReason.TRAINER_ENDED, f"job {placement.job} has restarted on other devices"
            )
    if job is None or job.metadata.key != placement.job:
        return because(EvictionReason.TRAINER_ENDED, f"its trainer in job {placement.job} has ended")
    if not job.spec.harvest.enabled:
        return because(EvictionReason.HARVEST_DISABLED, f"job {placement.job} has switched harvesting off")
    if not job.allows(draft.task.metadata.namespace):
        return because(EvictionReason.NOT_ALLOWED, f"job {placement.job} no longer allows this namespace")
    if spec.job_selector and not spec.job_selector.matches(job.metadata.labels):
        return because(EvictionReason.NOT_ALLOWED, f"job {placement.job} no longer matches spec.jobSelector")
    if spec.gpu_memory_bytes not in (None, placement.quota_bytes):
        change = f"{format_bytes(placement.quota_bytes)} to {format_bytes(spec.gpu_memory_bytes or 0)}"
        return because(EvictionReason.QUOTA_CHANGED, f"its memory quota changes from {change}")
    if spec.gpu_thread_percent != placement.thread_percent:
        change = f"{placement.thread_percent}% to {spec.gpu_thread_percent}%"
        return because(EvictionReason.QUOTA_CHANGED, f"its thread quota changes from {change}")
    if cap := draft.view.allowance.surplus.get(placement.pod):
        return because(EvictionReason.SCALED_DOWN, cap)
    victim = draft.task.metadata.uid, placement.pod
    return next((claim.victims[victim] for claim in draft.view.claims if victim in claim.victims), None)


def _has_moved(job: PipelineTrainingJob, placement: Placement, node: NodeStatus) -> bool:
    """Whether every worker has its devices again, and this one has stayed free."""
    workers, staged = {each.pod for each in job.status.workers}, {each.pod for each in job.status.stages}
    kept = any((each.node, each.device) == (placement.node, placement.device) for each in job.status.stages)
    device = node.device(placement.device)
    free = device is not None and device.state == DeviceState.FREE
    return job.spec.template is not None and bool(workers) and workers <= staged and free and not kept


def _is_surplus(status: TaskStatus, placement: Placement, parallelism: int) -> bool:
    if len(status.placements) <= parallelism:
        return False
    staying = [each.pod for each in status.placements if each.eviction is None]
    return placement.pod in staying[parallelism:]
