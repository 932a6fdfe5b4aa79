"""What a node needs besides on the `nvidia` back end: the driver, MPS, the launch gate and a GPU's way
into a container. Whatever of it is missing, the node's report says, with the remedy.
"""

import ctypes
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from freeride import gate
from freeride_api import names
from freeride_api.client import Api
from freeride_api.node import DeviceReport, NodeStatus
from freeride_api.states import Sharing
from freeride_auto_attach import loader
from freeride_sidecar.cluster import resources
from freeride_sidecar.cluster.delivery import Deliveries, Delivery, Way
from freeride_sidecar.cluster.gpu_names import GpuNames
from freeride_sidecar.cluster.kubelet.plugin import Refusal, Resource, merged
from freeride_sidecar.cluster.kubelet.pod_resources import Holding, list_holdings
from freeride_sidecar.cluster.kubelet.wire import Allocation, KubeletError, Mount
from freeride_sidecar.cluster.node_mps import NodeMps
from freeride_sidecar.cluster.pods import Pod
from freeride_sidecar.cluster.settings import MPS_PIPE_DIR, MPS_SHM_DIR, Settings
from freeride_sidecar.cluster.supply import GATE_DIR_REMEDY
from freeride_sidecar.cluster.trainers import Hold
from freeride_sidecar.host import driver, mps
from freeride_sidecar.host.mps_pipes import MpsPipes
from freeride_sidecar.host.nvidia import NvidiaBackend
from freeride_sidecar.model import Assignment, Device, DeviceError, Trainer

_MPS_POD = {"app.kubernetes.io/name": "freeride", "app.kubernetes.io/component": "mps"}
_NO_DRIVER = (
    "NVIDIA's driver is not on this node, or not ready; if it is installed, set the chart's nvidia.driverRoot"
    " to the folder that has its usr/lib"
)
_CHECK = "check nvidia-smi on the node"
_NO_MPS = f"the driver lacks {mps.PROGRAM}; install its MPS package (on Debian, nvidia-cuda-mps)"
_ONE_USER = (
    "this driver's MPS serves one user at a time, so each GPU runs one side pod, and sharing: Shared runs as"
    " Isolated; upgrade the driver (580 can do both)"
)


class GpuNode:
    """The parts of the service that only a node with GPUs has."""

    def __init__(self, settings: Settings, api: Api) -> None:
        self._settings, self._api = settings, api
        self.mps = NodeMps(MpsPipes(MPS_PIPE_DIR))
        # It needs no device, so it is served even while the GPUs cannot be read.
        self.mps_resource = Resource(names.MPS_RESOURCE, resources.PLENTY, self._give_mps)
        self._gate, self._gate_limit = _install_gate(settings.gate_dir)
        self._loaded: driver.Driver | None = None  # whose NVML this process has, for good
        self._driver_is_gone = False
        self._has_mps, self._many_users = True, True
        self._devices: Sequence[Device] = ()
        self._names = GpuNames(api, settings.node, ())
        self.deliveries = Deliveries(settings, (), self._names)
        self._holds: Mapping[str, Hold] = {}

    def open(self) -> NvidiaBackend:
        """Raises DeviceError while the driver is not ready."""
        found = self._adopt_driver()
        if found and not self._loaded:
            try:
                ctypes.CDLL(str(found.nvml))  # pynvml asks for it by name, and gets this one
            except OSError as error:
                raise DeviceError(f"cannot load the node's NVML: {error}; {_CHECK}") from error
            self._loaded = found
        try:
            backend = NvidiaBackend(self.mps)
        except DeviceError as error:
            raise DeviceError(f"{error}; {_CHECK}" if found else _NO_DRIVER) from error
        self._devices = backend.devices()
        self._names = GpuNames(self._api, self._settings.node, self._devices)
        self.deliveries = Deliveries(self._settings, self._devices, self._names)
        return backend

    def outdated(self) -> bool:
        """Whether the node now has another driver than the one that this process has loaded."""
        if not self._devices and not self._loaded:
            return False
        found = self._adopt_driver()
        self._driver_is_gone = bool(self._loaded and not found)
        return found is not None and found != self._loaded

    def _adopt_driver(self) -> driver.Driver | None:
        found = driver.adopt(self._settings.driver_root)
        self._has_mps = mps.is_installed()
        with suppress(OSError):  # the driver is going
            self._many_users = not self._has_mps or mps.serves_many_users()
        return found

    def list_holdings(self) -> list[Holding]:
        return self._names.in_uuids(list_holdings(self._settings.pod_resources_socket))

    def slot_resources(self, check: resources.Check) -> list[Resource]:
        slots = self._settings.slots if self._many_users else 1
        return resources.slot_resources(self._devices, slots, check, self._give_gpu)

    def _give_mps(self, ids: Sequence[str]) -> Allocation:
        pipe_dir = None
        with suppress(OSError):  # nothing may keep a trainer from starting
            pipe_dir = self.mps.start_for_trainer(min(ids)) if self._many_users else None
        return _mps_mounts(pipe_dir)

    def _give_gpu(self, device: Device) -> Allocation:
        delivery, control = self._delivery(device.id), self.mps.control_of(device.id)
        if control is None or delivery.allocation == Allocation():
            raise Refusal(delivery.problem or f"no job that is harvested trains on {device.id}")
        ours = Allocation(environment={names.MPS_PIPE_ENV: names.MPS_PIPE_DIR})
        if self._gate:
            ours.environment[names.AUDIT_ENV] = names.GATE_LOADER
            for path in (names.GATE_LIBRARY, names.GATE_LOADER):
                ours.mounts.add(
                    container_path=path, host_path=str(self._gate / Path(path).name), read_only=True
                )
        visible = Allocation(environment={names.VISIBLE_DEVICES_ENV: delivery.visible_devices})
        return merged(ours, delivery.allocation, visible, _mps_mounts(control.pipe_dir))

    def _delivery(self, gpu: str) -> Delivery:
        return self.deliveries.of(gpu, self._holds.get(gpu, Hold()).cdi_devices)

    def prepare(self, assignment: Assignment, holds: Mapping[str, Hold], pods: Sequence[Pod]) -> Assignment:
        """Asks for the daemons that it needs, and gives it back with only MPS's clients as Shared."""
        self._holds = holds
        self.mps.pod_is_ending = any(pod.deleting and _MPS_POD.items() <= pod.labels.items() for pod in pods)
        in_use = {task.device for task in assignment.tasks}
        in_use.update(gpu for each in assignment.trainers if each.harvest.enabled for gpu in each.devices)
        self.mps.follow({gpu: holds.get(gpu, Hold()).mps_id for gpu in in_use}, self._held_mps_ids(pods))

        def as_it_runs(trainer: Trainer) -> Trainer:
            if self.mps.daemon_of_trainer(holds[trainer.devices[0]].mps_id) is not None:
                return trainer
            return replace(trainer, harvest=replace(trainer.harvest, sharing=Sharing.ISOLATED))

        return replace(assignment, trainers=tuple(map(as_it_runs, assignment.trainers)))

    def _held_mps_ids(self, pods: Sequence[Pod]) -> set[str] | None:
        if not self.mps.needs_holders:
            return set()
        unfinished = {(pod.namespace, pod.name) for pod in pods if not pod.finished}
        try:
            return {
                each.id
                for each in list_holdings(self._settings.pod_resources_socket)
                if each.resource == names.MPS_RESOURCE and (each.namespace, each.pod) in unfinished
            }
        except KubeletError:
            return None

    def describe(self, node: NodeStatus) -> NodeStatus:
        refused = {device.id for device in self._devices if device.refusal}
        deliveries = {each.id: self._delivery(each.id) for each in node.devices if each.id not in refused}

        def describe_device(report: DeviceReport) -> DeviceReport:
            if (delivery := deliveries.get(report.id)) is None:
                return report
            return report.but(
                problem=delivery.problem or self.mps.problem(report.id),
                delivery=delivery.way or "",
                visible_devices=delivery.visible_devices if delivery.way else None,
                runtime_class=self._holds.get(report.id, Hold()).runtime_class,
            )

        lacking = _NO_DRIVER if self._driver_is_gone else "" if self._has_mps else _NO_MPS
        limits = [*node.limits, self._gate_limit, "" if self._many_users else _ONE_USER]
        limits += [each.limit for each in deliveries.values()]
        return node.but(
            problems=(*node.problems, lacking) if lacking and node.devices else node.problems,
            limits=tuple(dict.fromkeys(filter(None, limits))),
            driver=self._loaded.version if self._loaded else "",
            launch_gate=self._gate is not None,
            cdi=any(each.way in (Way.CDI, Way.DRA) for each in deliveries.values()),
            mps=self.mps.report,
            devices=tuple(map(describe_device, node.devices)),
        )


def _mps_mounts(pipe_dir: Path | None) -> Allocation:
    """Without a daemon's folder, the client finds no daemon and runs without MPS."""
    pipes = [Mount(container_path=names.MPS_PIPE_DIR, host_path=str(pipe_dir))] if pipe_dir else []
    return Allocation(mounts=[*pipes, Mount(container_path=names.MPS_SHM_DIR, host_path=str(MPS_SHM_DIR))])


def _install_gate(directory: Path) -> tuple[Path | None, str]:
    """Copies the launch gate and its loader to the node. Returns their folder, or else why there is none."""
    limit = "side pods get no launch gate, so plain programs pause late"
    try:
        # A pod's mount of the file keeps the flags that its file system has on the node.
        if os.statvfs(directory).f_flag & os.ST_NOEXEC:
            return None, f"{limit}: {directory} is mounted noexec; {GATE_DIR_REMEDY}"
        for library in (gate.library_path(), loader.library_path()):
            if library is None:
                return None, f"{limit}; build the image with `make images`"
            copy = shutil.copyfile(library, directory / f"{library.name}.new")
            copy.chmod(0o755)
            copy.replace(directory / library.name)  # running pods keep the file that they mounted
        return directory, ""
    except OSError as error:
        return None, f"{limit}: cannot write to {directory} ({error.strerror}); {GATE_DIR_REMEDY}"
