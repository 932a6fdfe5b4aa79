"""The check before a container starts with a slot on a device."""

from collections.abc import Collection, Iterable

from freeride_api import names
from freeride_api.task import Placement
from freeride_sidecar.cluster.kubelet.plugin import Refusal
from freeride_sidecar.cluster.kubelet.pod_resources import Holding
from freeride_sidecar.cluster.pods import Pod
from freeride_sidecar.model import Device, Trainer


class NotYet(Refusal):
    """A refusal that may only mean that our view lags."""


def claimant(device: Device, slots: Collection[str], holdings: Iterable[Holding], pods: Iterable[Pod]) -> Pod:
    """The one unfinished pod that the kubelet lists for these slots."""
    if len(slots) != 1:
        raise Refusal(f"a container may have one slot, not {len(slots)}")
    resource = names.slot_resource(device.index)
    unfinished = {(pod.namespace, pod.name): pod for pod in pods if not pod.finished}
    claims = [
        (holding, pod)
        for holding in holdings
        if holding.resource == resource and holding.id in slots
        if (pod := unfinished.get((holding.namespace, holding.pod)))
    ]
    if len(claims) != 1:
        raise NotYet(f"the kubelet lists {len(claims)} unfinished pods for this slot")
    ((holding, pod),) = claims
    if holding.container != pod.main_container:
        raise Refusal(f"only the first container that asks for a slot may have one, in pod {pod.key}")
    return pod


def authorise(
    node: str, device: Device, pod: Pod, placement: Placement | None, trainers: Iterable[Trainer]
) -> Placement:
    if placement is None:
        # The operator records a pod's UID just after creating it.
        raise NotYet(f"no SideTask's status names pod {pod.key}; create a SideTask to run in bubbles")
    if (placement.node, placement.device) != (node, device.id):
        raise Refusal(
            f"pod {pod.key} was placed on {placement.device} of {placement.node}, not on {device.id}"
        )
    if not any(each.owner == placement.trainer_pod_uid and device.id in each.devices for each in trainers):
        raise NotYet(f"the trainer of job {placement.job} no longer holds {device.id}")
    return placement
