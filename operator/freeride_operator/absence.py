"""Tells when a node's sidecar is away. Its HarvestNode cannot say so: that keeps the last report."""

from dataclasses import dataclass
from datetime import datetime

from freeride_api import names
from freeride_operator.nodes import Node


@dataclass(frozen=True)
class Absence:
    message: str
    since: datetime
    # If not, the sidecar may well be at work behind a broken network.
    certain: bool = True


def absence_on(node: Node, earlier: Absence | None, now: datetime) -> Absence | None:
    """A kubelet goes on naming the resources of a plugin that it has lost, and offers none of them."""
    links = node.allocatable.get(names.LINK_RESOURCE)
    if links is None or (links and node.ready):
        return None
    if not node.ready:
        return Absence(f"node {node.name} is not ready", now, certain=False)
    since = earlier.since if earlier and earlier.certain else now
    return Absence(f"the sidecar of node {node.name} is away; check its freeride-sidecar pod", since)
