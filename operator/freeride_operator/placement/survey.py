"""Turns what a node and its sidecar report into a host."""

from collections.abc import Iterator, Mapping, Sequence

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.names import Backend, Reason
from freeride_api.node import DeviceReport, NodeStatus
from freeride_api.states import (
    DeviceState,
)
from freeride_operator.objects.nodes import Node, remaining
from freeride_operator.objects.pods import Pod
from freeride_operator.placement.hosts import Host, Resident, Site


def survey(
    node: Node,
    other_pods: Sequence[Pod],
    report: NodeStatus,
    jobs: Mapping[str, PipelineTrainingJob],
    residents: Mapping[str, Sequence[Resident]],
) -> Host:
    """`jobs` is by the UID of a live trainer pod. `residents`, by device, are not among `other_pods`."""
    sites = []
    for device in report.devices:
        if device.owner and device.owner in jobs:
            job = jobs[device.owner]
            slots = int(node.allocatable.get(names.slot_resource(device.index), 0))
            site = Site(
                device=device.id,
                index=device.index,
                job=job,
                trainer_pod_uid=device.owner,
                offered_bytes=device.offered_bytes,
                slots=slots,
                stages=device.stages,
                bubbles=tuple((bubble.seconds, bubble.share) for bubble in device.bubbles),
                residents=(*residents.get(device.id, ()), *_lingering(device, other_pods)),
                closed=_closure(node, report, device, job, slots),
            )
            sites.append(site)
    taken = [resident.requests for group in residents.values() for resident in group]
    return Host(node, remaining(node.allocatable, taken + [pod.requests for pod in other_pods]), tuple(sites))


def _lingering(device: DeviceReport, pods: Sequence[Pod]) -> Iterator[Resident]:
    """The pods of a deleted task have no placement, yet keep their slots and their memory until they stop."""
    slot = names.slot_resource(device.index)
    for pod in pods:
        if slot in pod.requests:
            quota = sum(task.quota_bytes for task in device.tasks if task.owner == pod.uid and not task.ended)
            yield Resident(pod.uid, pod.name, quota, leaving=True)


def _closure(
    node: Node, report: NodeStatus, device: DeviceReport, job: PipelineTrainingJob, slots: int
) -> tuple[Reason, str] | None:
    if not job.spec.harvest.enabled:
        return Reason.HARVEST_DISABLED, "the job's harvest.enabled is false"
    if problem := next(iter(report.problems), device.problem):
        return Reason.NODE_UNSUITABLE, f"node {node.name} cannot run side tasks: {problem}"
    if not slots:
        resource = names.slot_resource(device.index)
        return (
            Reason.NODE_UNSUITABLE,
            f"node {node.name} does not advertise {resource}; is its sidecar running?",
        )
    if report.backend == Backend.NVIDIA and report.mps and not report.mps.healthy:
        return Reason.NODE_UNSUITABLE, f"MPS does not work on node {node.name}: {report.mps.message}"
    if device.state == DeviceState.READY:
        return None
    detail = f": {device.message}" if device.message else ""
    reason = (
        Reason.NODE_UNSUITABLE
        if device.state in (DeviceState.FAULTED, DeviceState.UNSUPPORTED)
        else Reason.WARMING_UP
    )
    return reason, f"the device offers no bubbles while it is {device.state}{detail}"
