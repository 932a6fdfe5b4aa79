"""Turns what a node and its sidecar report into a host."""

from collections.abc import Iterator, Mapping, Sequence

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.names import Backend, Reason
from freeride_api.node import DeviceReport, NodeStatus
from freeride_api.states import DeviceState
from freeride_operator.objects.nodes import Node, remaining
from freeride_operator.objects.pods import Pod
from freeride_operator.placement.hosts import Device, Host, SidePod


def host_from(
    node: Node,
    other_pods: Sequence[Pod],
    status: NodeStatus,
    jobs: Mapping[str, PipelineTrainingJob],
    side_pods: Mapping[str, Sequence[SidePod]],
) -> Host:
    """`jobs` is by the UID of a live trainer pod. `side_pods`, by device, are not among `other_pods`."""
    devices = []
    for report in status.devices:
        if report.owner and report.owner in jobs:
            job = jobs[report.owner]
            slots = int(node.allocatable.get(names.slot_resource(report.index), 0))
            device = Device(
                id=report.id,
                index=report.index,
                job=job,
                trainer_pod_uid=report.owner,
                offered_bytes=report.offered_bytes,
                slots=slots,
                stages=report.stages,
                bubbles=tuple((bubble.seconds, bubble.share) for bubble in report.bubbles),
                side_pods=(*side_pods.get(report.id, ()), *_lingering(report, other_pods)),
                closed=_closure(node, status, report, job, slots),
                lendable_bytes=report.lendable_bytes if job.spec.harvest.lend_memory else 0,
            )
            devices.append(device)
    taken = [each.requests for group in side_pods.values() for each in group]
    taken += [pod.requests for pod in other_pods]
    return Host(node, remaining(node.allocatable, taken), tuple(devices), parks=status.launch_gate)


def _lingering(report: DeviceReport, pods: Sequence[Pod]) -> Iterator[SidePod]:
    """The pods of a deleted task have no placement, yet keep their slots and their memory until they stop."""
    slot = names.slot_resource(report.index)
    for pod in pods:
        if slot in pod.requests:
            quota = sum(task.quota_bytes for task in report.tasks if task.owner == pod.uid and not task.ended)
            yield SidePod(pod.uid, pod.name, quota, leaving=True)


def _closure(
    node: Node, status: NodeStatus, report: DeviceReport, job: PipelineTrainingJob, slots: int
) -> tuple[Reason, str] | None:
    if not job.spec.harvest.enabled:
        return Reason.HARVEST_DISABLED, "the job's harvest.enabled is false"
    if problem := next(iter(status.problems), report.problem):
        return Reason.NODE_UNSUITABLE, f"node {node.name} cannot run side tasks: {problem}"
    if not slots:
        lack = f"node {node.name} does not advertise {names.slot_resource(report.index)}"
        return Reason.NODE_UNSUITABLE, f"{lack}; is its sidecar running?"
    if status.backend == Backend.NVIDIA and status.mps and not status.mps.healthy:
        return Reason.NODE_UNSUITABLE, f"MPS does not work on node {node.name}: {status.mps.message}"
    if report.state == DeviceState.READY:
        return None
    detail = f": {report.message}" if report.message else ""
    broken = report.state in (DeviceState.FAULTED, DeviceState.UNSUPPORTED)
    reason = Reason.NODE_UNSUITABLE if broken else Reason.WARMING_UP
    return reason, f"the device offers no bubbles while it is {report.state}{detail}"
