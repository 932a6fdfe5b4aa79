"""Tells when a node's sidecar is away. Its HarvestNode cannot say so: that keeps the last report."""

from dataclasses import dataclass
from datetime import datetime

from freeride_api.names import Backend
from freeride_operator.objects.nodes import Node


@dataclass(frozen=True)
class Absence:
    """A node's sidecar that is away, or cannot be heard."""

    message: str
    since: datetime
    # If not, the sidecar may well be at work behind a broken network.
    certain: bool = True


def absence_on(node: Node, backend: Backend, earlier: Absence | None, now: datetime) -> Absence | None:
    """A kubelet goes on naming the resources of a plugin that it has lost, and offers none of them."""
    offered = node.allocatable.get(backend.sidecar_resource)
    if offered is None or (offered and node.ready):
        return None
    if not node.ready:
        return Absence(f"node {node.name} is not ready", now, certain=False)
    since = earlier.since if earlier and earlier.certain else now
    return Absence(f"the sidecar of node {node.name} is away; check its freeride-sidecar pod", since)
