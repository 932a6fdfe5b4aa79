"""Turns what the API server and the kubelet say of this node into the sidecar's assignment."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from freeride_api import kinds
from freeride_api.client import Api
from freeride_sidecar.cluster import admission
from freeride_sidecar.cluster.gpu_node import GpuNode
from freeride_sidecar.cluster.informer import Informer
from freeride_sidecar.cluster.kubelet.pod_resources import list_holdings
from freeride_sidecar.cluster.pods import Pod
from freeride_sidecar.cluster.settings import Settings
from freeride_sidecar.cluster.side_pods import SidePods, read_placement
from freeride_sidecar.cluster.trainers import Hold, JobVersion, Trainers
from freeride_sidecar.model import Assignment, Device

# The kubelet waits 30 s for the check.
_PATIENCE_SECONDS = 8


class NodeView:
    """The node's trainers and side pods, as last seen."""

    def __init__(
        self,
        settings: Settings,
        api: Api,
        devices: Sequence[Device],
        assign: Callable[[Assignment], None],
        gpus: GpuNode | None = None,
    ) -> None:
        self._node, self._api, self._assign, self._gpus = settings.node, api, assign, gpus
        self.changed = threading.Event()
        pods_here = replace(kinds.PODS, fields=f"spec.nodeName={settings.node}")
        self.pods = Informer(api, pods_here, Pod.from_json, self.changed.set)
        self.jobs = Informer(api, kinds.JOBS, JobVersion.from_json, self.changed.set, metadata_only=True)
        self._list_holdings = partial(list_holdings, settings.pod_resources_socket)
        by_device_id = gpus.list_holdings if gpus else self._list_holdings
        self._trainers = Trainers(api, by_device_id, settings.backend, [device.id for device in devices])
        self._side_pods = SidePods(api, settings.cgroup_root)
        self._lock = threading.Lock()
        self.assignment: Assignment | None = None

    @property
    def problems(self) -> tuple[str, ...]:
        return self._trainers.problems + self._side_pods.problems

    @property
    def holds(self) -> Mapping[str, Hold]:
        return self._trainers.holds

    def refresh(self) -> None:
        with self._lock:
            pods, jobs = self.pods.items, self.jobs.items
            if pods is None or jobs is None:
                return
            trainers = self._trainers.resolve(pods, jobs)
            holders = partial(self._trainers.holders, pods)
            tasks = self._side_pods.resolve(pods, trainers, holders, self._trainers.first_call)
            assignment = Assignment(trainers, tasks)
            if self._gpus:
                assignment = self._gpus.prepare(assignment, self._trainers.holds, pods)
            if assignment != self.assignment:
                self._assign(assignment)
                self.assignment = assignment

    def check(self, device: Device, slots: Sequence[str]) -> None:
        """Raises unless the container with these slots is one that the operator placed on the device."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return self._admit(device, slots)
            except admission.NotYet:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)

    def _admit(self, device: Device, slots: Sequence[str]) -> None:
        pod = admission.claimant(device, slots, self._list_holdings(), self.pods.items or ())
        # The kubelet gave only a name, which may since have passed to another pod.
        current = self._api.read(kinds.PODS.path(pod.namespace, pod.name))
        if current["metadata"]["uid"] != pod.uid:
            raise admission.NotYet(f"pod {pod.key} has been replaced")
        trainers = self.assignment.trainers if self.assignment else ()
        placement = admission.authorise(self._node, device, pod, read_placement(self._api, pod), trainers)
        with self._lock:
            self._side_pods.admit(pod, placement)
        self.changed.set()
