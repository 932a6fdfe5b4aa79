"""Runs the sidecar on a Kubernetes node: every loop, and how they connect."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

from freeride_api import names
from freeride_api.client import Api, ApiError
from freeride_api.node import NodeStatus
from freeride_api.states import DeviceState
from freeride_sidecar.cluster import cgroups, endpoints, resources
from freeride_sidecar.cluster.gpu_node import GpuNode
from freeride_sidecar.cluster.harvest_node import HarvestNodeWriter, with_devices
from freeride_sidecar.cluster.kubelet.plugin import DevicePlugin, Resource, registration_problem
from freeride_sidecar.cluster.kubelet.pod_resources import kubelet_root
from freeride_sidecar.cluster.kubelet.wire import KubeletError
from freeride_sidecar.cluster.metrics import Metrics
from freeride_sidecar.cluster.node_view import NodeView
from freeride_sidecar.cluster.own_devices import OwnDevices
from freeride_sidecar.cluster.settings import SOCKET_PATH, STATE_DIR, Settings
from freeride_sidecar.cluster.silent_trainers import SilentTrainers
from freeride_sidecar.cluster.supply import Supply
from freeride_sidecar.daemon import Sidecar
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.model import DeviceError, DeviceSnapshot, Span

logger = logging.getLogger(__name__)

_NO_FREEZER = (
    "no cgroup freezer is mounted under /sys/fs/cgroup; boot the node with cgroup v2, or mount the v1 freezer"
)


class Service:
    """The sidecar's pod: the harvester, its device plugins, its HarvestNode and its HTTP endpoints."""

    def __init__(self, settings: Settings, api: Api, stop: threading.Event) -> None:
        self._settings, self._api, self._stop = settings, api, stop
        self._gpus = GpuNode(settings, api) if settings.backend is names.Backend.NVIDIA else None
        self._node = NodeStatus(
            backend=settings.backend,
            version=version("freeride-k8s"),
            freezer=cgroups.freezer_name(settings.cgroup_root),
        )
        self._metrics = Metrics(self._node.version, settings.backend)
        self._writer = HarvestNodeWriter(api, settings.node)
        self._supply, self._silent = Supply(settings.gate_dir), SilentTrainers()
        # Each of these is set by one thread and replaced whole, so that the others may read it.
        self._plugins: tuple[DevicePlugin, ...] = ()
        self._view: NodeView | None = None
        self._sidecar: Sidecar | None = None
        self._device_problem = ""
        self._snapshot: Sequence[DeviceSnapshot] | None = None

    def run(self) -> None:
        with endpoints.serve(self._settings.port, self._readiness, self._health, self._spans, self._metrics):
            # Also where another pod offers the link: to report what is in the way, and to repair the files.
            self._repeat("supply", self._supply.install, 30)
            if self._settings.link:
                self._advertise([resources.link_resource(self._supply)])
            if gpus := self._gpus:
                self._advertise([gpus.mps_resource])
                self._repeat("mps", gpus.mps.probe, 0.5)
                self._repeat("driver", partial(self._follow_driver, gpus), 2)
            registrar = self._repeat("plugins", self._register, 0.5)
            self._repeat("status", self._report, 0.5)
            try:
                while not (backend := self._open_backend()):
                    if self._stop.wait(3):
                        return
                self._harvest(backend)
            finally:
                self._stop.set()
                registrar.join()
                for plugin in self._plugins:
                    plugin.close()

    def _open_backend(self) -> Backend | None:
        """None while the devices cannot be read. The driver may be installed later."""
        try:
            backend = self._gpus.open() if self._gpus else CpuBackend(self._settings.cpu_cores or None)
        except DeviceError as error:
            if str(error) != self._device_problem:
                logger.error("cannot read the devices", extra={"error": str(error)})
            self._device_problem = str(error)
            return None
        self._device_problem = ""
        return backend

    def _harvest(self, backend: Backend) -> None:
        devices = backend.devices()
        with Sidecar(backend, SOCKET_PATH, cgroups.pod_of_process, STATE_DIR) as sidecar:
            view = NodeView(self._settings, self._api, devices, sidecar.assign, self._gpus)
            self._sidecar, self._view = sidecar, view
            view.pods.start()
            view.jobs.start()
            self._repeat("assignment", view.refresh, 2, wake=view.changed)
            self._repeat("snapshot", partial(self._take_snapshot, sidecar, view), 0.5)
            self._repeat("silence", partial(self._look_at_silent, view), 2)
            own_devices = OwnDevices(self._settings.cgroup_root)
            self._repeat("own-devices", lambda: own_devices.follow(view.pods.items or ()), 0.25)
            if self._gpus:
                self._repeat("delivery", self._gpus.deliveries.refresh, 2)
                self._advertise(self._gpus.slot_resources(view.check))
            else:
                self._advertise(resources.cpu_resources(devices, self._settings.slots, view.check))
            logger.info("started", extra={"devices": [device.id for device in devices]})
            self._stop.wait()

    def _repeat(
        self, name: str, work: Callable[[], object], seconds: float, wake: threading.Event | None = None
    ) -> threading.Thread:
        def loop() -> None:
            while not self._stop.is_set():
                try:
                    work()
                except (ApiError, KubeletError, TimeoutError) as error:
                    logger.warning("will try again", extra={"loop": name, "error": str(error)})
                    self._stop.wait(1)
                except Exception:
                    logger.exception("will try again", extra={"loop": name})
                    self._stop.wait(1)
                (wake or self._stop).wait(seconds)
                if wake:
                    wake.clear()

        thread = threading.Thread(target=loop, name=name, daemon=True)
        thread.start()
        return thread

    def _advertise(self, more: Sequence[Resource]) -> None:
        self._plugins += tuple(DevicePlugin(resource) for resource in more)

    def _register(self) -> None:
        for plugin in self._plugins:
            plugin.register(self._settings.plugin_dir)

    def _follow_driver(self, gpus: GpuNode) -> None:
        """A driver cannot change under a GPU that works, and looking would take the arbiter's time."""
        if all(device.state is not DeviceState.READY for device in self._snapshot or ()) and gpus.outdated():
            logger.info("the node has another driver: starting again, to load its NVML")
            self._stop.set()

    def _take_snapshot(self, sidecar: Sidecar, view: NodeView) -> None:
        # Before the first assignment every device would seem free, and every side task lost.
        if view.assignment is not None:
            self._snapshot = sidecar.snapshot()
            self._metrics.update(self._snapshot, {pod.uid: pod.name for pod in view.pods.items or ()})

    def _look_at_silent(self, view: NodeView) -> None:
        if view.assignment is not None:
            self._silent.look(self._snapshot or (), view.assignment.trainers, view.holds)

    def _report(self) -> None:
        problems = [each for each in (self._device_problem, self._kubelet_problem()) if each]
        if self._snapshot is None and not problems:
            return
        if not self._node.freezer:
            problems.append(_NO_FREEZER)
        node = self._node.but(problems=tuple(problems), limits=tuple(filter(None, [self._supply.limit])))
        node = self._silent.describe(with_devices(node, self._snapshot or ()))
        node = self._gpus.describe(node) if self._gpus else node
        of_pods = self._view.problems if self._view else ()
        notes = (*node.problems, registration_problem(self._plugins), *of_pods)
        self._writer.report(node.but(message="; ".join(filter(None, notes))))

    def _kubelet_problem(self) -> str:
        if self._settings.pod_resources_socket.exists():
            return ""
        return (
            "the kubelet's pod-resources socket is not under the chart's kubeletDir;"
            f" set kubeletDir to {kubelet_root() or 'its --root-dir'}"
        )

    def _spans(self, job: str) -> list[Span]:
        """On the wall clock, which is all that the nodes of a job have in common."""
        held = {device.id for device in self._snapshot or () if device.job == job}
        if not held or self._sidecar is None:
            return []
        shift_ns = time.time_ns() - time.monotonic_ns()
        return [
            Span(span.device, span.kind, span.name, span.start_ns + shift_ns, span.end_ns + shift_ns)
            for span in self._sidecar.spans()
            if span.device in held
        ]

    def _health(self) -> None:
        if self._sidecar:
            self._sidecar.snapshot()  # raises TimeoutError if the fast loop is stuck

    def _readiness(self) -> str:
        waiting = "waiting for the API server and the kubelet" if self._snapshot is None else ""
        problem = self._device_problem or self._kubelet_problem() or registration_problem(self._plugins)
        return problem or waiting
