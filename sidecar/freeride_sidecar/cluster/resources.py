"""The resources that a node advertises, and what each puts into a container."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from freeride.gate import LIBRARY_NAME, library_path
from freeride_api import names
from freeride_sidecar.cluster.kubelet.plugin import Allocation, Mount, Resource
from freeride_sidecar.cluster.settings import MPS_PIPE_DIR, MPS_SHM_DIR, SOCKET_PATH, Settings
from freeride_sidecar.devices import Device

# More than a node has pods, so that no trainer ever waits for one.
_PLENTY = tuple(str(number) for number in range(256))
# Threads that share a core wait for one another by spinning. A pod's own `env` overrides this.
_ONE_CORE = {"OMP_NUM_THREADS": "1"}
_SOCKET = Mount(names.SOCKET_DIR, str(SOCKET_PATH.parent))
_MPS = (
    Mount(names.MPS_PIPE_DIR, str(MPS_PIPE_DIR), read_only=False),
    Mount(names.MPS_SHM_DIR, str(MPS_SHM_DIR), read_only=False),
)

LINK = Resource(names.LINK_RESOURCE, _PLENTY, Allocation(mounts=(_SOCKET,)))


def install_gate(directory: Path) -> Path | None:
    """Copies the launch gate to the node. Running pods keep the file that they mounted."""
    library = library_path()
    if library is None:
        return None
    copy = directory / f"{LIBRARY_NAME}.new"
    shutil.copyfile(library, copy)
    copy.chmod(0o755)
    return copy.replace(directory / LIBRARY_NAME)


def trainer_resources(backend: names.Backend) -> list[Resource]:
    """These need no device, so they are served even while the devices cannot be read."""
    mps = Resource(names.MPS_RESOURCE, _PLENTY, Allocation(mounts=_MPS))
    return [LINK, mps] if backend is names.Backend.NVIDIA else [LINK]


def device_resources(
    settings: Settings,
    devices: Sequence[Device],
    gate: Path | None,
    check: Callable[[Device, Sequence[str]], None],
) -> list[Resource]:
    resources = [
        Resource(
            names.slot_resource(device.index),
            tuple(f"{device.id}/{slot}" for slot in range(settings.slots)),
            _slot_allocation(settings, device, gate),
            partial(check, device),
        )
        for device in devices
        if not device.refusal
    ]
    if settings.backend is names.Backend.CPU:
        resources.append(
            Resource(names.CPU_DEVICE_RESOURCE, tuple(device.id for device in devices), Allocation(_ONE_CORE))
        )
    return resources


def _slot_allocation(settings: Settings, device: Device, gate: Path | None) -> Allocation:
    environment = {names.SOCKET_ENV: names.SOCKET_PATH}
    if settings.backend is names.Backend.CPU:
        return Allocation(environment | _ONE_CORE, (_SOCKET,))
    environment[names.MPS_PIPE_ENV] = names.MPS_PIPE_DIR
    environment[names.VISIBLE_DEVICES_ENV] = "void" if settings.cdi_kind else device.id
    mounts = [_SOCKET, *_MPS]
    if gate:
        environment[names.PRELOAD_ENV] = names.GATE_LIBRARY
        mounts.append(Mount(names.GATE_LIBRARY, str(gate)))
    return Allocation(
        environment, tuple(mounts), (f"{settings.cdi_kind}={device.id}",) if settings.cdi_kind else ()
    )
