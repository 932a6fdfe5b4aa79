"""Which devices the node offers and which pods hold them, according to the kubelet."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freeride_sidecar.cluster.kubelet import wire


@dataclass(frozen=True)
class Holding:
    """The kubelet gives no UID and may still list a finished pod, so a holding alone proves nothing.

    Of a DRA claim, `resource` is the driver's name and `id` is `POOL/DEVICE`.
    """

    namespace: str
    pod: str
    container: str
    resource: str
    id: str
    cdi_devices: tuple[str, ...] = ()


def list_holdings(socket: Path) -> tuple[Holding, ...]:
    reply = wire.call(socket, "/v1.PodResourcesLister/List", wire.Empty(), wire.PodResourcesList)
    # A deleted pod and its namesake can both be listed for a moment, and cannot be told apart.
    listed = Counter((pod.namespace, pod.name) for pod in reply.pods)
    return tuple(
        Holding(pod.namespace, pod.name, container.name, *held)
        for pod in reply.pods
        if listed[pod.namespace, pod.name] == 1
        for container in pod.containers
        for held in _held_by(container)
    )


def _held_by(container: Any) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    for devices in container.devices:
        yield from ((devices.resource_name, device_id, ()) for device_id in devices.ids)
    for claim in container.claims:
        for device in claim.devices:
            # The kubelet lists with each device the CDI names of those before it in the claim.
            others = tuple(
                mark + each.name for each in claim.devices if each.name != device.name for mark in "=-"
            )
            own = dict.fromkeys(each.name for each in device.cdi_devices if not each.name.endswith(others))
            yield device.driver, f"{device.pool}/{device.name}", tuple(own)


def list_offers(socket: Path) -> tuple[tuple[str, str], ...]:
    """The resource and the ID of each healthy device of a device plugin, held or not."""
    method = "/v1.PodResourcesLister/GetAllocatableResources"
    reply = wire.call(socket, method, wire.Empty(), wire.AllocatableResources)
    return tuple((each.resource_name, device_id) for each in reply.devices for device_id in each.ids)


def kubelet_root(sockets: Path = Path("/proc/1/net/unix")) -> str:
    """The kubelet's --root-dir, from the node's listening sockets. Empty if they do not show it."""
    with suppress(OSError):
        if found := re.search(r" (/\S*)/pod-resources/[^/\s]+$", sockets.read_text(errors="replace"), re.M):
            return found[1]
    return ""
