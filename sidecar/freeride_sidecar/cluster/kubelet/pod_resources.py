"""Which pods hold which devices, according to the kubelet."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from freeride_sidecar.cluster.kubelet import wire


@dataclass(frozen=True)
class Holding:
    """The kubelet gives no UID and may still list a finished pod, so a holding alone proves nothing."""

    namespace: str
    pod: str
    container: str
    resource: str
    id: str


def list_holdings(socket: Path) -> tuple[Holding, ...]:
    reply = wire.call(socket, "/v1.PodResourcesLister/List", wire.Empty(), wire.PodResourcesList)
    # A deleted pod and its namesake can both be listed for a moment, and cannot be told apart.
    listed = Counter((pod.namespace, pod.name) for pod in reply.pods)
    return tuple(
        Holding(pod.namespace, pod.name, container.name, devices.resource_name, device_id)
        for pod in reply.pods
        if listed[pod.namespace, pod.name] == 1
        for container in pod.containers
        for devices in container.devices
        for device_id in devices.ids
    )
