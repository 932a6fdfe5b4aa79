"""Tells when `freeride.dev/link`, which mounts the sidecar's socket, keeps a trainer from running."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from freeride_api import names
from freeride_api.names import Backend
from freeride_operator.objects.nodes import Amounts, Needs, Node

# Long enough for a restarting sidecar to register again.
PATIENCE = timedelta(seconds=10)

_RESOURCES = frozenset({names.LINK_RESOURCE, names.MPS_RESOURCE})
_GPU_NODE_LABEL = "nvidia.com/gpu.present"

# Each node, and what a trainer could have of it.
Room = Sequence[tuple[Node, Amounts]]


def is_named_in(message: str) -> bool:
    return any(resource in message for resource in _RESOURCES)


def blocks_scheduling(needs: Needs, room: Room, backend: Backend) -> bool:
    """Judged from the nodes: the scheduler names the link also when a pod merely queues for busy GPUs."""
    suitable = [(node, free) for node, free in room if not needs.objection_to(node)]
    # GPUs that come by DRA are in no node's amounts, so a node that lacks nothing may yet have none free.
    claimed = backend.trainer_resource not in needs.requests
    shortages = [set(needs.shortages(free)) for node, free in suitable if not claimed or _has_gpus(node)]
    if any(short and short <= _RESOURCES for short in shortages):
        return claimed or all(shortages)
    if any(_will_return(node, needs, backend) for node, _ in room):
        return False
    # An autoscaler adds no node for a resource that it has never seen. On the cpu back end the devices
    # come from the sidecar too, so nothing is gained there.
    offered = any(node.allocatable.get(names.LINK_RESOURCE) for node, _ in suitable)
    return backend is Backend.NVIDIA and not offered


def _has_gpus(node: Node) -> bool:
    return names.LINK_RESOURCE in node.allocatable or node.labels.get(_GPU_NODE_LABEL) == "true"


def _will_return(node: Node, needs: Needs, backend: Backend) -> bool:
    """Whether this is a harvested node that would suit the pod, but is being drained or is rebooting."""
    in_service = node.ready and not node.cordoned and node.allocatable.get(backend.trainer_resource) != 0
    lasting = tuple(taint for taint in node.taints if not taint["key"].startswith("node.kubernetes.io/"))
    restored = replace(node, ready=True, cordoned=False, taints=lasting)
    return names.LINK_RESOURCE in node.allocatable and not in_service and not needs.objection_to(restored)
