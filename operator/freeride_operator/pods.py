"""The little that the planners need to know about a pod. The operator holds one for every pod there is."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.matching import Owner, owner_of
from freeride_api.names import Reason
from freeride_operator.nodes import Amounts, requests_of

# A pod that outlasts its grace period by this much is on a node that no longer answers.
LOST_AFTER = timedelta(seconds=30)

_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_SOCKET_DIRS = (names.SOCKET_DIR, names.SOCKET_DIR.removeprefix("/var"))
_STARTING_REASONS = (None, "ContainerCreating", "PodInitializing")
# How runtimes and NVIDIA's toolkit say that the node could not put a GPU, or our files, into a container.
_NODE_FAULT = re.compile(
    r"CDI device|nvidia-container-|nvidia-ctk|nvidia-cdi-hook|error running \w+ hook|/dev/nvidia|libnvidia-"
    rf"|libcuda\.so|/run/nvidia|/run/freeride|{re.escape(names.GATE_LIBRARY)}"
)


@dataclass(frozen=True, slots=True)
class Trouble:
    reason: Reason
    message: str
    since: datetime | None = None


@dataclass(frozen=True, slots=True)
class Exit:
    code: int
    message: str
    at: datetime
    before_start: bool = False  # the first container never ran


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    created_at: datetime
    labels: Mapping[str, str] = field(default_factory=dict)
    owner: Owner | None = None
    node: str = ""
    phase: str = "Pending"
    requests: Amounts = field(default_factory=dict)
    linked: bool = False
    delete_by: datetime | None = None
    trouble: Trouble | None = None
    # The first container's, or that of whichever container made the pod fail.
    exit: Exit | None = None
    # Why the kubelet would not admit it; why the cluster took its node away.
    rejection: str = ""
    disruption: str = ""
    # Why the node, and nothing in the pod, kept a container from starting.
    node_fault: str = ""
    # Where the scheduler is making room for it, while it has no node.
    nominated_node: str = ""

    @classmethod
    def from_json(cls, body: Json) -> "Pod":
        metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        requests = requests_of(spec)
        host_paths = (
            volume["hostPath"]["path"] for volume in spec.get("volumes", ()) if "hostPath" in volume
        )
        created_at = datetime.fromisoformat(metadata["creationTimestamp"])
        reason = status.get("reason", "")
        cause = f"{reason}: {status.get('message', '')}" if reason and status["phase"] == "Failed" else ""
        rejected = reason.startswith("OutOf") or reason in ("UnexpectedAdmissionError", "NodeAffinity")
        target = conditions.get("DisruptionTarget", {})
        disruption = target.get("message", target.get("reason", "")) if target.get("status") == "True" else ""
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            created_at=created_at,
            labels=metadata.get("labels", {}),
            owner=owner_of(metadata),
            node=spec.get("nodeName", ""),
            nominated_node="" if "nodeName" in spec else status.get("nominatedNodeName", ""),
            phase=status.get("phase", "Pending"),
            requests=requests,
            linked=names.LINK_RESOURCE in requests
            or any(path.rstrip("/") in _SOCKET_DIRS for path in host_paths),
            delete_by=_time(metadata.get("deletionTimestamp")),
            trouble=_trouble(status, conditions.get("PodScheduled", {})),
            exit=_exit(spec, status, created_at),
            node_fault=_node_fault(status),
            rejection=cause if rejected else "",
            disruption=disruption or (cause if reason in ("Evicted", "Preempting", "Terminated") else ""),
        )

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def failed(self) -> bool:
        """True even while its other containers run on."""
        return self.phase == "Failed" or (self.exit is not None and self.exit.code != 0)

    @property
    def alive(self) -> bool:
        return not self.finished and self.delete_by is None

    @property
    def running(self) -> bool:
        return self.phase == "Running" and self.delete_by is None and self.trouble is None

    @property
    def failure(self) -> str:
        cause = (
            self.rejection or self.disruption or (self.exit.message if self.exit else "no cause was given")
        )
        return f"pod {self.name} failed: {cause}"


def first_trouble(pods: Iterable[Pod]) -> Trouble | None:
    for pod in pods:
        if pod.trouble:
            return Trouble(pod.trouble.reason, f"pod {pod.name} {pod.trouble.message}")
    return None


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _containers(status: Json) -> list[Json]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _trouble(status: Json, scheduled: Json) -> Trouble | None:
    if scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable":
        since = _time(scheduled.get("lastTransitionTime"))
        return Trouble(Reason.UNSCHEDULABLE, f"cannot be scheduled: {scheduled.get('message', '')}", since)
    for container in _containers(status):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _IMAGE_REASONS:
            # The kubelet's own words alternate between two messages, and each change would be a write.
            message = f"cannot get the image {container.get('image')}; check its name and imagePullSecrets"
            return Trouble(Reason.IMAGE_UNAVAILABLE, message)
        if waiting.get("reason") not in _STARTING_REASONS:
            cause = waiting.get("message", waiting["reason"])
            return Trouble(Reason.CONTAINER_CANNOT_START, f"cannot start {container['name']}: {cause}")
    return None


def _node_fault(status: Json) -> str:
    for container in _containers(status):
        for state in container.get("state", {}).values():
            # With these reasons the words are the runtime's, never the program's.
            refused = state.get("reason") in ("StartError", "CreateContainerError", "RunContainerError")
            if refused and _NODE_FAULT.search(state.get("message", "")):
                return " ".join(state["message"].split())[-350:]
    return ""


def _exit(spec: Json, status: Json, created_at: datetime) -> Exit | None:
    ended = {
        each["name"]: end for each in _containers(status) if (end := each.get("state", {}).get("terminated"))
    }
    name = spec["containers"][0]["name"]
    if status.get("phase") == "Failed" and not ended.get(name, {}).get("exitCode"):
        name = next((other for other, end in ended.items() if end["exitCode"]), name)
    if (end := ended.get(name)) is None:
        return None
    detail = ": ".join(filter(None, (end.get("reason"), end.get("message", "").strip()[-400:])))
    message = f"container {name} exited with code {end['exitCode']}" + (f" ({detail})" if detail else "")
    before_start = spec["containers"][0]["name"] not in ended or end.get("reason") == "StartError"
    return Exit(end["exitCode"], message, _time(end.get("finishedAt")) or created_at, before_start)
