"""The pod of a side task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.names import Backend
from freeride_api.node import NodeStatus
from freeride_api.quantity import MIB
from freeride_api.task import Placement, SideTask
from freeride_operator.objects import templates
from freeride_operator.objects.charges import Charge
from freeride_operator.objects.limit_ranges import LimitRange, apply_defaults, limit_memory
from freeride_operator.objects.nodes import Needs
from freeride_operator.objects.templates import TemplateError, child
from freeride_operator.settings import Settings
from freeride_operator.tasks import checkpoints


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
    def charge(self, quota_bytes: int, device_index: int | None = None) -> Charge:
        """What one pod will count against the namespace's ResourceQuotas."""
        spec = self._unplaced_spec(quota_bytes)
        if device_index is not None:
            templates.request(spec["containers"][0], names.slot_resource(device_index), 1)
        apply_defaults(spec, self.ranges)
        return Charge.from_pod_spec(spec)

    @templates.reading_template()
    def pod(self, placement: Placement, node: NodeStatus) -> Json:
        task, spec = self.task, self._unplaced_spec(placement.quota_bytes)
        _pin_to_node(spec, placement.node)
        first, *others = templates.containers_of(spec)
        # CUDA images set the devices to "all", and NVIDIA's runtime would obey.
        common = {names.VISIBLE_DEVICES_ENV: "void", names.INDEX_ENV: str(placement.index)}
        for container in others:
            templates.set_env(container, common)
        templates.request(first, names.slot_resource(placement.device_index), 1)
        environment = common | {names.SOCKET_ENV: names.SOCKET_PATH}
        environment |= checkpoints.environment_of(task, placement.index)
        if self.settings.backend is Backend.NVIDIA:
            environment |= _gpu_environment(first, placement, node)
            device = next((each for each in node.devices if each.id == placement.device), None)
            if device and device.visible_devices:
                environment[names.VISIBLE_DEVICES_ENV] = device.visible_devices
            if device and device.runtime_class:
                spec.setdefault("runtimeClassName", device.runtime_class)
            templates.use_mps_shared_memory(first)
        templates.set_env(first, environment)
        labels = {names.TASK_LABEL: task.metadata.name, names.INDEX_LABEL: str(placement.index)}
        metadata = templates.owned_by(task.metadata, names.TASK_KIND, placement.pod, labels)
        return templates.pod_from(task.spec.template, metadata, spec)

    def _unplaced_spec(self, quota_bytes: int) -> Json:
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
        return spec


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
    if node.launch_gate:
        theirs = [
            each.get("value") for each in container.get("env") or () if each["name"] == names.PRELOAD_ENV
        ]
        environment[names.PRELOAD_ENV] = ":".join(filter(None, [names.GATE_LIBRARY, *theirs]))
    return environment
