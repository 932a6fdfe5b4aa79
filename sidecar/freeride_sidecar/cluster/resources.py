"""The resources that a node advertises, and what each puts into a container."""

from collections.abc import Callable, Sequence
from functools import partial

from freeride_api import names
from freeride_sidecar.cluster.kubelet.plugin import Resource, merged
from freeride_sidecar.cluster.kubelet.wire import Allocation, Mount
from freeride_sidecar.cluster.settings import SOCKET_PATH
from freeride_sidecar.cluster.supply import Supply
from freeride_sidecar.model import Device

# Raises unless the container with these slots may start on the device.
Check = Callable[[Device, Sequence[str]], None]

# More than a node has pods, so that no trainer ever waits for one.
PLENTY = tuple(str(number) for number in range(256))
# Threads that share a core wait for one another by spinning. A pod's own `env` overrides either.
_ONE_CORE = Allocation(environment={"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"})
_SOCKET = Mount(container_path=names.SOCKET_DIR, host_path=str(SOCKET_PATH.parent), read_only=True)


def link_resource(supply: Supply) -> Resource:
    """A trainer gets the socket, and the SDK if the node can hold that."""
    socket = Allocation(mounts=[_SOCKET])
    return Resource(names.LINK_RESOURCE, PLENTY, lambda _: merged(socket, supply.allocation()))


def slot_resources(
    devices: Sequence[Device], slots: int, check: Check, give: Callable[[Device], Allocation]
) -> list[Resource]:
    """One for each usable device. A side pod gets the socket, and what `give` says of its device."""
    socket = Allocation(environment={names.SOCKET_ENV: names.SOCKET_PATH}, mounts=[_SOCKET])

    def resource(device: Device) -> Resource:
        name, ids = names.slot_resource(device.index), tuple(f"{device.id}/{slot}" for slot in range(slots))
        return Resource(name, ids, lambda _: merged(socket, give(device)), partial(check, device))

    return [resource(device) for device in devices if not device.refusal]


def cpu_resources(devices: Sequence[Device], slots: int, check: Check) -> list[Resource]:
    """The slots, and the cores themselves for trainers."""
    cores = Resource(names.CPU_DEVICE_RESOURCE, tuple(device.id for device in devices), lambda _: _ONE_CORE)
    return [*slot_resources(devices, slots, check, lambda _: _ONE_CORE), cores]
