"""The pod of a side task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.names import Backend
from freeride_api.node import NodeStatus
from freeride_api.quantity import MIB
from freeride_api.states import Parking
from freeride_api.task import Placement, SideTask
from freeride_operator.objects import templates
from freeride_operator.objects.charges import SLOTS, Charge
from freeride_operator.objects.limit_ranges import (
    LimitRange,
    add_memory,
    apply_defaults,
    limit_memory,
    limit_storage,
)
from freeride_operator.objects.nodes import Needs
from freeride_operator.objects.templates import TemplateError, child
from freeride_operator.settings import Settings
from freeride_operator.tasks import checkpoints
from freeride_operator.tasks.view import TaskDraft

# CUDA images set the devices to "all", and NVIDIA's runtime would obey.
_NO_DEVICE = {names.VISIBLE_DEVICES_ENV: "void"}
_PROGRESS_SECONDS = "3"
_HEAD_START_SECONDS = 1


@dataclass(frozen=True)
class PodBuilder:
    """Makes a side task's pods, and tells beforehand what they will take. `ranges` are its namespace's."""

    task: SideTask
    settings: Settings
    ranges: Sequence[LimitRange] = ()

    @templates.reading_template()
    def needs(self) -> Needs:
        spec = self._unplaced_spec(quota_bytes=0)
        apply_defaults(spec, self.ranges)
        return Needs.from_pod_spec(spec)

    @templates.reading_template()
    def host_bytes(self, quota_bytes: int) -> int:
        """The host memory that a pod with this quota may ask for, to be parked in."""
        parks = self.settings.backend is Backend.NVIDIA and self.task.spec.parking is Parking.AUTO
        return quota_bytes if parks and add_memory(self._unplaced_spec(0), self.ranges, quota_bytes) else 0

    @templates.reading_template()
    def own_needs(self) -> Needs:
        spec = self._own_spec()
        apply_defaults(spec, self.ranges)
        return Needs.from_pod_spec(spec)

    @templates.reading_template()
    def own_charge(self) -> Charge:
        spec = self._own_spec()
        apply_defaults(spec, self.ranges)
        return Charge.from_pod_spec(spec)

    @templates.reading_template()
    def charge(self, quota_bytes: int, device_index: int | None = None, host_bytes: int = 0) -> Charge:
        """What one pod in bubbles will count against the namespace's ResourceQuotas."""
        spec = self._unplaced_spec(quota_bytes, host_bytes)
        if device_index is not None:
            templates.request(spec["containers"][0], names.slot_resource(device_index), 1)
        apply_defaults(spec, self.ranges)
        return Charge.from_pod_spec(spec).at_least(Charge({SLOTS: 1}))

    @templates.reading_template()
    def pod(self, placement: Placement, node: NodeStatus) -> Json:
        task = self.task
        spec = (
            self._own_spec()
            if placement.own_device
            else self._unplaced_spec(placement.quota_bytes, placement.host_bytes)
        )
        first, *others = templates.containers_of(spec)
        environment = {names.INDEX_ENV: str(placement.index)}
        for container in others:
            templates.set_env(container, _NO_DEVICE | environment)
        environment |= checkpoints.environment_of(task, placement.index)
        labels = {names.TASK_LABEL: task.metadata.name, names.INDEX_LABEL: str(placement.index)}
        metadata = templates.owned_by(task.metadata, names.TASK_KIND, placement.pod, labels)
        if placement.own_device:
            environment |= _put_on_own_device(spec, placement)
        else:
            environment |= self._put_in_bubbles(spec, placement, node)
            metadata["annotations"] = {names.PLACEMENT_ANNOTATION: placement.notice}
        templates.set_env(first, environment)
        return templates.pod_from(task.spec.template, metadata, spec)

    def _put_in_bubbles(self, spec: Json, placement: Placement, node: NodeStatus) -> dict[str, str]:
        """Returns the variables that this takes."""
        first = spec["containers"][0]
        _pin_to_node(spec, placement.node)
        templates.request(first, names.slot_resource(placement.device_index), 1)
        environment = _NO_DEVICE | {names.SOCKET_ENV: names.SOCKET_PATH}
        if self.settings.backend is Backend.NVIDIA:
            environment |= _gpu_environment(first, placement, node)
            device = node.device(placement.device)
            if device and device.visible_devices:
                environment[names.VISIBLE_DEVICES_ENV] = device.visible_devices
            if device and device.runtime_class:
                spec.setdefault("runtimeClassName", device.runtime_class)
            templates.use_mps_shared_memory(first)
        return environment

    def _own_spec(self) -> Json:
        spec = self._unplaced_spec(self.task.spec.gpu_memory_bytes or 0)
        templates.request(spec["containers"][0], self.settings.backend.trainer_resource, 1)
        return spec

    def _unplaced_spec(self, quota_bytes: int, host_bytes: int = 0) -> Json:
        task, settings = self.task, self.settings
        spec = templates.spec_from(task.spec.template, settings)
        _refuse_devices(spec)
        if task.spec.checkpoint:
            _require_volume(spec["containers"][0], task.spec.checkpoint.path)
        if settings.side_priority_class:
            spec["priorityClassName"] = settings.side_priority_class
        # A trainer that needs the pod's room waits this long for it.
        grace_seconds = min(checkpoints.wanted_grace_seconds(task, spec), settings.side_grace_seconds)
        spec["terminationGracePeriodSeconds"] = grace_seconds
        spec["tolerations"] = [*(spec.get("tolerations") or ()), *settings.side_tolerations]
        # On the cpu back end the quota is host memory, which the container's limit must leave room for.
        host_memory_bytes = 0 if settings.backend is Backend.NVIDIA else quota_bytes
        limit_memory(spec, self.ranges, settings.side_memory_limit_bytes, host_memory_bytes)
        if host_bytes:
            add_memory(spec, self.ranges, host_bytes)
        if storage_bytes := settings.share_of(task.metadata.namespace).storage_bytes:
            limit_storage(spec, self.ranges, storage_bytes)
        return spec


def builder_of(draft: TaskDraft) -> PodBuilder:
    return PodBuilder(draft.task, draft.settings, draft.view.limit_ranges)


def _put_on_own_device(spec: Json, placement: Placement) -> dict[str, str]:
    """Returns the variables that this takes."""
    if placement.runtime_class:
        spec.setdefault("runtimeClassName", placement.runtime_class)
    # The sidecar must hold a wrapper such as tini before the kubelet's SIGTERM ends it, and all under it.
    if spec["terminationGracePeriodSeconds"] > 2 * _HEAD_START_SECONDS:
        lifecycle = child(spec["containers"][0], "lifecycle")
        lifecycle["preStop"] = lifecycle.get("preStop") or {"sleep": {"seconds": _HEAD_START_SECONDS}}
    is_first = not (spec.get("shareProcessNamespace") or spec.get("hostPID"))
    return {names.PROGRESS_INTERVAL_ENV: _PROGRESS_SECONDS} | (
        {names.LOG_PROCESS_ENV: "1"} if is_first else {}
    )


def _refuse_devices(spec: Json) -> None:
    for resource in sorted(templates.resources_named(spec)):
        if names.is_gpu_resource(resource) or resource.startswith(f"{names.GROUP}/"):
            raise TemplateError(
                f"spec.template requests {resource}, but a side task is given its trainer's device;"
                " remove it, and use spec.gpuMemory"
            )


def _require_volume(container: Json, path: str) -> None:
    mounts = [each for each in container.get("volumeMounts") or () if not each.get("readOnly")]
    if not any(PurePosixPath(path).is_relative_to(mount["mountPath"]) for mount in mounts):
        raise TemplateError(
            f"spec.checkpoint.path {path} is on no writable volume of the first container, so checkpoints"
            " would be lost with the pod; mount a volume there"
        )


def _pin_to_node(spec: Json, node: str) -> None:
    required = child(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    pin = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = required.get("nodeSelectorTerms") or [{}]
    required["nodeSelectorTerms"] = [
        term | {"matchFields": [*(term.get("matchFields") or ()), pin]} for term in terms
    ]


def _gpu_environment(container: Json, placement: Placement, node: NodeStatus) -> dict[str, str]:
    environment = {
        names.VISIBLE_DEVICES_ENV: "void" if node.cdi else placement.device,
        names.MPS_PIPE_ENV: names.MPS_PIPE_DIR,
        names.MPS_PRIORITY_ENV: "1",
        names.MPS_MEMORY_ENV: f"0={placement.quota_bytes // MIB}M",
        names.MPS_THREADS_ENV: str(placement.thread_percent),
    }
    # The node's loader adds the gate to whatever the image preloads. A template's own LD_AUDIT displaces the
    # loader, and its own LD_PRELOAD the variable that an older node sets.
    theirs = {each["name"]: each.get("value") for each in container.get("env") or ()}
    if node.launch_gate and (names.AUDIT_ENV in theirs or theirs.get(names.PRELOAD_ENV) is not None):
        preloads = [names.GATE_LIBRARY, theirs.get(names.PRELOAD_ENV)]
        environment[names.PRELOAD_ENV] = ":".join(filter(None, preloads))
    return environment
