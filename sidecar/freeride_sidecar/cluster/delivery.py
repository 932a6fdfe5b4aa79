"""Works out how each of this node's GPUs reaches a container.

Side pods get a GPU exactly as trainers do. The node's own device plugin is asked what it would give a
container, which holds whatever the runtime and the toolkit are set up for: CDI devices, a variable, mounts
or device files. Under DRA, the trainer's claim says.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from freeride_api import names
from freeride_sidecar.cluster.gpu_names import GpuNames
from freeride_sidecar.cluster.kubelet.plugin import ask_allocation
from freeride_sidecar.cluster.kubelet.pod_resources import list_offers
from freeride_sidecar.cluster.kubelet.wire import Allocation, KubeletError
from freeride_sidecar.cluster.settings import Settings
from freeride_sidecar.host.driver import NODE_ROOT
from freeride_sidecar.model import Device

_VOLUME_MOUNTS = "/var/run/nvidia-container-devices"
_CDI_FOLDERS = ("etc/cdi", "run/cdi")


class Way(StrEnum):
    """What the container runtime goes by when it gives a container a GPU."""

    CDI = "CDI"
    VARIABLE = "Variable"
    VOLUME_MOUNTS = "VolumeMounts"
    DEVICE_FILES = "DeviceFiles"
    DRA = "DRA"


@dataclass(frozen=True)
class Delivery:
    """How one GPU reaches side pods, or why it cannot."""

    way: Way | None = None
    allocation: Allocation = field(default_factory=Allocation)
    problem: str = ""
    limit: str = ""

    @property
    def visible_devices(self) -> str:
        """CUDA images set the variable to `all`, so it is always given a value."""
        return str(self.allocation.environment.get(names.VISIBLE_DEVICES_ENV, "void"))


_UNKNOWN = Delivery(problem="the sidecar has yet to learn how this GPU reaches containers")
_NOT_OFFERED = Delivery(
    problem="nothing offers this GPU to pods, or its plugin holds it for unhealthy;"
    " check NVIDIA's device plugin or DRA driver on this node"
)
_SHARED = Delivery(
    problem="the device plugin shares this GPU among pods, and FreeRide harvests whole GPUs only;"
    " switch off time-slicing and MPS in the plugin's configuration"
)


def way_of(allocation: Allocation) -> Way:
    if allocation.cdi_devices or any(key.startswith("cdi.k8s.io/") for key in allocation.annotations):
        return Way.CDI
    visible = allocation.environment.get(names.VISIBLE_DEVICES_ENV, "void")
    if visible == _VOLUME_MOUNTS:
        return Way.VOLUME_MOUNTS
    return Way.DEVICE_FILES if visible == "void" else Way.VARIABLE


class Deliveries:
    """Finds each GPU's `Delivery`, from the settings, the trainer's claim or NVIDIA's device plugin."""

    def __init__(
        self, settings: Settings, devices: Sequence[Device], gpu_names: GpuNames, node: Path = NODE_ROOT
    ) -> None:
        self._settings, self._names, self._node = settings, gpu_names, node
        self._gpus = [device.id for device in devices if not device.refusal]
        self._found: Mapping[str, Delivery] = {}
        self._answers: dict[str, tuple[object, Allocation]] = {}  # by ID, with the socket that gave it
        self._unanswered: frozenset[str] = frozenset()

    def of(self, gpu: str, claimed: Sequence[str] = ()) -> Delivery:
        """`claimed` are the CDI devices by which its trainer's DRA claim gives it."""
        if claimed:
            return Delivery(Way.DRA, Allocation(cdi_devices=[{"name": name} for name in claimed]))
        return self._found.get(gpu, _UNKNOWN)

    def refresh(self) -> None:
        """Raises KubeletError or ApiError, and then keeps what it knew."""
        offers = [
            (resource, name)
            for resource, name in list_offers(self._settings.pod_resources_socket)
            if resource.startswith("nvidia.com/")
        ]
        whole = {self._names.uuid(name): (resource, name) for resource, name in offers}
        shared = {self._names.shared_gpu(name) for _, name in offers}
        unanswered, self._unanswered = self._unanswered, frozenset()
        found: dict[str, Delivery] = {}
        for gpu in self._gpus:
            if gpu in shared:
                found[gpu] = _SHARED
            elif gpu in whole and self._settings.cdi_kind:
                found[gpu] = self._by_cdi_kind(gpu)
            elif gpu in whole:
                found[gpu] = self._by_plugin(gpu, *whole[gpu], asked_before=gpu in unanswered)
            elif self.of(gpu).way:  # a plugin or a kubelet that restarts takes no GPU from its trainer
                found[gpu] = self.of(gpu)
        if rest := [gpu for gpu in self._gpus if gpu not in found]:
            by_dra = self._names.offered_by_dra()
            found |= {gpu: Delivery(Way.DRA) if gpu in by_dra else _NOT_OFFERED for gpu in rest}
        self._found = found

    def _by_plugin(self, gpu: str, resource: str, name: str, asked_before: bool) -> Delivery:
        folder = self._settings.plugin_dir
        patterns = (f"nvidia-{resource.partition('/')[2]}.sock", "nvidiaGPU*.sock")  # NVIDIA's, and GKE's
        failure = ""
        for socket in (each for pattern in patterns for each in sorted(folder.glob(pattern), reverse=True)):
            try:
                made = socket, socket.stat().st_ino, socket.stat().st_ctime_ns
                if name not in self._answers or self._answers[name][0] != made:
                    self._answers[name] = made, ask_allocation(socket, name)
                break
            except (KubeletError, OSError) as error:
                failure = str(error)
        if name in self._answers:
            allocation = self._answers[name][1]
            return Delivery(way_of(allocation), allocation)
        if failure:
            return Delivery(
                problem=f"the device plugin does not say how it gives this GPU ({failure}); restart it"
            )
        self._unanswered |= {gpu}
        if not asked_before:  # the plugin may just be restarting
            return _UNKNOWN
        return Delivery(
            Way.VARIABLE,
            Allocation(environment={names.VISIBLE_DEVICES_ENV: gpu}),
            limit=f"the device plugin of {resource} is not one that can be asked how it gives a GPU, so side"
            f" pods get {names.VISIBLE_DEVICES_ENV}; if this node uses CDI, set the chart's nvidia.cdiKind",
        )

    def _by_cdi_kind(self, gpu: str) -> Delivery:
        kind = self._settings.cdi_kind
        for spec in (each for folder in _CDI_FOLDERS for each in (self._node / folder).glob("*")):
            with suppress(OSError):
                text = spec.read_bytes()
                if gpu.encode() in text and any(f"{mark}{kind}".encode() in text for mark in " \"'"):
                    return Delivery(Way.CDI, Allocation(cdi_devices=[{"name": f"{kind}={gpu}"}]))
        return Delivery(
            problem=f"no CDI specification in /etc/cdi or /run/cdi has {kind}={gpu};"
            " unset the chart's nvidia.cdiKind, so that side pods get GPUs as trainers do"
        )
