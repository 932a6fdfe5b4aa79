"""The resources that a node advertises, and what each puts into a container."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from freeride.gate import LIBRARY_NAME, library_path
from freeride_api import names
from freeride_sidecar.cluster.kubelet.plugin import Allocation, Mount, Resource
from freeride_sidecar.cluster.settings import MPS_SHM_DIR, SOCKET_PATH, Settings
from freeride_sidecar.model import Device

# More than a node has pods, so that no trainer ever waits for one.
_PLENTY = tuple(str(number) for number in range(256))
# Threads that share a core wait for one another by spinning. A pod's own `env` overrides this.
_ONE_CORE = {"OMP_NUM_THREADS": "1"}
_SOCKET = Mount(names.SOCKET_DIR, str(SOCKET_PATH.parent))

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


def mps_mounts(pipe_dir: Path | None) -> Allocation:
    """Without a daemon's folder, the client finds no daemon and runs without MPS."""
    pipes = [Mount(names.MPS_PIPE_DIR, str(pipe_dir), read_only=False)] if pipe_dir else []
    return Allocation(mounts=(*pipes, Mount(names.MPS_SHM_DIR, str(MPS_SHM_DIR), read_only=False)))


def trainer_resources(
    backend: names.Backend, mps: Callable[[Sequence[str]], Allocation] = lambda _: Allocation()
) -> list[Resource]:
    """These need no device, so they are served even while the devices cannot be read."""
    shared = Resource(names.MPS_RESOURCE, _PLENTY, Allocation(), extras=mps)
    return [LINK, shared] if backend is names.Backend.NVIDIA else [LINK]


def device_resources(
    settings: Settings,
    devices: Sequence[Device],
    gate: Path | None,
    check: Callable[[Device, Sequence[str]], None],
    gpu: Callable[[Device, Sequence[str]], Allocation] = lambda *_: Allocation(),
) -> list[Resource]:
    """`gpu` gives a side pod its GPU and its MPS daemon."""
    resources = [
        Resource(
            names.slot_resource(device.index),
            tuple(f"{device.id}/{slot}" for slot in range(settings.slots)),
            _slot_allocation(settings.backend, gate),
            partial(check, device),
            partial(gpu, device),
        )
        for device in devices
        if not device.refusal
    ]
    if settings.backend is names.Backend.CPU:
        resources.append(
            Resource(names.CPU_DEVICE_RESOURCE, tuple(device.id for device in devices), Allocation(_ONE_CORE))
        )
    return resources


def _slot_allocation(backend: names.Backend, gate: Path | None) -> Allocation:
    slot = Allocation({names.SOCKET_ENV: names.SOCKET_PATH}, (_SOCKET,))
    if backend is names.Backend.CPU:
        return slot | Allocation(_ONE_CORE)
    slot |= Allocation({names.MPS_PIPE_ENV: names.MPS_PIPE_DIR})
    if gate:
        slot |= Allocation({names.PRELOAD_ENV: names.GATE_LIBRARY}, (Mount(names.GATE_LIBRARY, str(gate)),))
    return slot
