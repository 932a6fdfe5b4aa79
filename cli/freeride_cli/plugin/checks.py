"""What `doctor` makes of what it has read. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.job import PipelineTrainingJob
from freeride_api.names import Backend, ConditionType, Reason
from freeride_api.node import HarvestNode
from freeride_api.states import DeviceState


class Result(StrEnum):
    """How a check came out."""

    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    """One check's result for one subject, with the remedy if it needs one."""

    check: str
    subject: str
    result: Result
    message: str
    remedy: str = ""


_HOOK_REMEDIES: dict[str, str] = {
    Reason.LINK_MISSING: f"give the trainer's pods {names.LINK_RESOURCE}: 1, and restart them",
    Reason.HOOK_MISSING: "if it trains already, mark its waits with freeride.bubble(), or on a GPU set"
    " harvest.waits: All; see docs/trainers.md",
    Reason.HOOK_UNSUPPORTED: "mark its waits with freeride.bubble() and freeride.end_iteration()",
    Reason.NO_DEVICE_REPORTED: "request a GPU for the pod, on a node that the chart's nodeSelector covers",
}
_HOOK_PROBLEMS = {"NoSignals": Reason.HOOK_MISSING, "Unsupported": Reason.HOOK_UNSUPPORTED}


def _judge(check: str, subject: str, good: str, problem: str, remedy: str) -> Finding:
    if problem:
        return Finding(check, subject, Result.FAILED, problem, remedy)
    return Finding(check, subject, Result.OK, good)


def of_pods(pods: Sequence[Json]) -> Iterator[Finding]:
    """`pods` are the chart's."""
    remedies = {
        "operator": "install the Helm chart",
        "sidecar": "label the GPU nodes nvidia.com/gpu.present=true, or set the chart's nodeSelector",
        "warden": "upgrade the Helm release, which puts one beside each sidecar",
    }
    remedies |= {each: "" for each in ("link", "mps") if each in map(_component_of, pods)}
    for component, remedy in remedies.items():
        found = [pod for pod in pods if _component_of(pod) == component]
        unready = [pod["metadata"] for pod in found if not _is_ready(pod)]
        problem = "" if found else "it has no pod"
        if unready:
            problem = f"not ready: {', '.join(each['name'] for each in unready)}"
            problem += "".join(f" ({cause})" for cause in sorted(_waiting_for(found)))
            remedy = (
                f"kubectl describe pod -n {unready[0]['namespace']} {unready[0]['name']}, and read its log"
            )
        yield _judge(component, "cluster", f"{len(found)} of {len(found)} pods ready", problem, remedy)
    for pod in pods:
        labels = pod["metadata"].get("labels", {})
        if labels.get(names.RUNS_REVISION_LABEL) not in (None, labels.get("controller-revision-hash")):
            yield Finding(
                "mps",
                pod["spec"]["nodeName"],
                Result.WARNING,
                f"{pod['metadata']['name']} still runs the version from before an upgrade",
                "none is needed: it is replaced once the node has no side pod and no Shared trainer",
            )


def _component_of(pod: Json) -> str | None:
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    return labels.get("app.kubernetes.io/component")


def _is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def of_report(node: HarvestNode) -> Iterator[Finding]:
    name, status = node.metadata.name, node.status
    yield from (_as_told("node", name, Result.FAILED, problem) for problem in status.problems)
    yield from (_as_told("node", name, Result.WARNING, limit) for limit in status.limits)
    faults = [
        f"{device.id}: {device.message}" for device in status.devices if device.state == DeviceState.FAULTED
    ]
    if status.devices or not status.problems:
        version = status.driver and f", driver {status.driver}"
        yield _judge(
            "driver",
            name,
            f"{len(status.devices)} {status.backend} device(s){version}",
            "; ".join(faults) if status.devices else status.message or "no device is reported",
            "check nvidia-smi on the node, and switch off MIG",
        )
    for problem in dict.fromkeys(device.problem for device in status.devices if device.problem):
        indexes = ", ".join(str(device.index) for device in status.devices if device.problem == problem)
        yield _as_told("side pods' GPUs", name, Result.FAILED, f"GPU {indexes}: {problem}")
    if ways := sorted({device.delivery for device in status.devices if device.delivery}):
        yield Finding("side pods' GPUs", name, Result.OK, f"given as trainers' are: {', '.join(ways)}")
    if status.freezer or not status.problems:
        yield _judge(
            "cgroups",
            name,
            f"side tasks are frozen by {status.freezer}",
            "" if status.freezer else "no cgroup freezer is mounted",
            "boot the node with cgroup v2, or mount the v1 freezer under /sys/fs/cgroup",
        )
    if status.backend == Backend.NVIDIA:
        mps = status.mps
        yield _judge(
            "mps",
            name,
            "the node's MPS pod runs",
            "" if mps and mps.healthy else (mps and mps.message) or "it has not answered yet",
            "kubectl describe the node's freeride-mps pod, and read its log",
        )
        if not status.launch_gate and not status.limits:
            problem = "side pods get no launch gate, so plain programs pause late"
            yield Finding("launch gate", name, Result.WARNING, problem, "build the image with `make images`")
    if status.devices and (rest := status.message.removeprefix("; ".join(status.problems)).lstrip("; ")):
        yield Finding("sidecar", name, Result.WARNING, rest, "read the log of the node's sidecar")


def _waiting_for(pods: Sequence[Json]) -> set[str]:
    """The kubelet's reasons, such as ImagePullBackOff."""
    containers = (each for pod in pods for each in pod.get("status", {}).get("containerStatuses", ()))
    return {each.get("state", {}).get("waiting", {}).get("reason", "") for each in containers} - {""}


def _as_told(check: str, subject: str, result: Result, told: str) -> Finding:
    """A sidecar puts the remedy after the last semicolon."""
    message, _, remedy = told.rpartition("; ")
    return (
        Finding(check, subject, result, message, remedy) if message else Finding(check, subject, result, told)
    )


def of_registration(node: HarvestNode, allocatable: dict[str, str]) -> Finding:
    wanted = [names.LINK_RESOURCE, *(names.slot_resource(device.index) for device in node.status.devices)]
    if node.status.backend != Backend.NVIDIA:
        wanted.append(names.CPU_DEVICE_RESOURCE)
    elif not any(device.delivery for device in node.status.devices):  # by DRA, or under another name
        wanted.append(names.NVIDIA_RESOURCE)
    missing = [resource for resource in wanted if allocatable.get(resource, "0") == "0"]
    remedy = "check the node's sidecar, and that the chart's kubeletDir is the kubelet's --root-dir"
    if missing == [names.NVIDIA_RESOURCE]:
        remedy = "install NVIDIA's device plugin or DRA driver"
    elif missing == [names.LINK_RESOURCE] and node.status.backend == Backend.NVIDIA:
        remedy = "read the log of the node's freeride-link pod"
    return _judge(
        "device plugin",
        node.metadata.name,
        f"the kubelet offers {', '.join(wanted)}",
        f"the kubelet does not offer {', '.join(missing)}" if missing else "",
        remedy,
    )


def of_hook(job: PipelineTrainingJob) -> Iterator[Finding]:
    harvesting = job.status.condition(ConditionType.HARVESTING)
    if harvesting is None or harvesting.reason == Reason.NOT_RUNNING:
        return
    if remedy := _HOOK_REMEDIES.get(harvesting.reason):
        yield Finding("hook", job.metadata.key, Result.FAILED, harvesting.message, remedy)
        return
    stages = [stage for stage in job.status.stages if stage.state != "Free"]
    silent = [stage for stage in stages if stage.state in _HOOK_PROBLEMS]
    if stages:
        yield _judge(
            "hook",
            job.metadata.key,
            f"{len(stages)} device(s) have a trainer that signals",
            f"no signals from {', '.join(sorted({stage.pod for stage in silent}))}" if silent else "",
            _HOOK_REMEDIES[_HOOK_PROBLEMS[silent[0].state]] if silent else "",
        )
