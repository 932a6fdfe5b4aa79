"""The little that the planners need to know about a pod. The operator holds one for every pod there is."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.matching import Owner, main_container, owner_of
from freeride_api.names import Reason
from freeride_operator.objects.charges import Charge
from freeride_operator.objects.nodes import Amounts, Needs, requests_of

# A pod that outlasts its grace period by this much is on a node that no longer answers.
LOST_AFTER = timedelta(seconds=30)
# The `activeDeadlineSeconds` with which a pod is made to stop.
STOPPING_DEADLINE_SECONDS = 1

_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_SOCKET_DIRS = (names.SOCKET_DIR, names.SOCKET_DIR.removeprefix("/var"))
_STARTING_REASONS = (None, "ContainerCreating", "PodInitializing")
# How the kubelet says that it evicted a pod for a limit of the pod's own, and not for the node's sake.
_OVERUSE = re.compile(
    r"Usage of EmptyDir volume|Pod ephemeral local storage usage|Container \S+ exceeded its local ephemeral"
)
# How runtimes and NVIDIA's toolkit say that the node could not put a GPU, or our files, into a container.
_NODE_FAULT = re.compile(
    r"CDI device|nvidia-container-|nvidia-ctk|nvidia-cdi-hook|error running \w+ hook|/dev/nvidia|libnvidia-"
    rf"|libcuda\.so|/run/nvidia|/run/freeride|{re.escape(names.GATE_LIBRARY)}|{re.escape(names.GATE_LOADER)}"
)
# How the scheduler says that a volume's claim is yet to be bound, and that no pod can use it.
_CLAIM_PENDING = re.compile(r"unbound immediate PersistentVolumeClaims|waiting for ephemeral volume")
_CLAIM_UNUSABLE = re.compile(r'persistentvolumeclaim "|ReadWriteOncePod')


@dataclass(frozen=True, slots=True)
class Trouble:
    """Why a pod does not start."""

    reason: Reason
    message: str
    since: datetime | None = None
    lasting: bool = True  # False where it may be only slowness, as of a volume that is being attached
    on_every_node: bool = False  # the scheduler refuses it for a cause that another node would not mend


@dataclass(frozen=True, slots=True)
class Exit:
    """How a container ended."""

    code: int
    message: str
    at: datetime
    before_start: bool = False  # the main container never ran
    output: str = ""  # of a side pod: its last lines, or the message that it left


@dataclass(frozen=True, slots=True)
class Pod:
    """Any pod of the cluster, with its status already interpreted."""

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
    # The main container's, or that of the container that failed before it could run.
    exit: Exit | None = None
    # Why the kubelet would not admit it; why the cluster took its node away.
    rejection: str = ""
    disruption: str = ""
    # Why the node, and nothing in the pod, kept a container from starting.
    node_fault: str = ""
    # Where the scheduler is making room for it, while it has no node.
    nominated_node: str = ""
    # The limit of its own, on storage or time, for which the kubelet ended it.
    overuse: str = ""
    charge: Charge = field(default_factory=Charge)
    grace_seconds: int = 30
    initializing: bool = False  # an init container has started
    at_work: bool = False  # the main container runs, whatever ails the others
    lingering: tuple[str, ...] = ()  # the containers that go on after the main one has ended
    stopping: bool = False
    cut_short: bool = False  # the kubelet ended it, so that an exit code of 0 is no success
    # A job's worker that nothing owns any more, and the digest of the spec that it was made from.
    orphan: bool = False
    digest: str = ""
    main_container: str = ""
    scheduled_at: datetime | None = None
    needs: Needs | None = None  # while the scheduler finds no node for it
    notice: str = ""  # of a side pod: its placement's, as its sidecar has been told

    @classmethod
    def from_json(cls, body: Json) -> "Pod":
        metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        requests = requests_of(spec)
        volumes = spec.get("volumes", ())
        host_paths = {each["hostPath"]["path"].rstrip("/") for each in volumes if "hostPath" in each}
        created_at = datetime.fromisoformat(metadata["creationTimestamp"])
        reason = status.get("reason", "")
        cause = f"{reason}: {status.get('message', '')}" if reason and status["phase"] == "Failed" else ""
        rejected = reason.startswith("OutOf") or reason in ("UnexpectedAdmissionError", "NodeAffinity")
        target = conditions.get("DisruptionTarget", {})
        disruption = target.get("message", target.get("reason", "")) if target.get("status") == "True" else ""
        stopping = spec.get("activeDeadlineSeconds") == STOPPING_DEADLINE_SECONDS
        overused = reason == "Evicted" and bool(_OVERUSE.match(status.get("message", "")))
        overused |= reason == "DeadlineExceeded" and not stopping
        if not disruption and reason in ("Evicted", "Preempting", "Terminated", "NodeShutdown"):
            disruption = cause
        labels, main = metadata.get("labels", {}), main_container(body)
        init_states, states = _states(status, "initContainerStatuses"), _states(status, "containerStatuses")
        ending = _exit(main, status, created_at, keep_output=names.TASK_LABEL in labels)
        scheduled, annotations = conditions.get("PodScheduled", {}), metadata.get("annotations", {})
        unscheduled = scheduled.get("reason") == "Unschedulable" and "deletionTimestamp" not in metadata
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            created_at=created_at,
            labels=labels,
            owner=owner_of(metadata),
            node=spec.get("nodeName", ""),
            nominated_node="" if "nodeName" in spec else status.get("nominatedNodeName", ""),
            phase=status.get("phase", "Pending"),
            requests=requests,
            linked=names.LINK_RESOURCE in requests or not host_paths.isdisjoint(_SOCKET_DIRS),
            delete_by=_time(metadata.get("deletionTimestamp")),
            trouble=_trouble(status, scheduled),
            exit=ending,
            node_fault=_node_fault(status),
            rejection=cause if rejected else "",
            disruption="" if overused else disruption,
            overuse=status["message"].strip() if overused else "",
            charge=Charge.from_pod_spec(spec),
            grace_seconds=metadata.get(
                "deletionGracePeriodSeconds", spec.get("terminationGracePeriodSeconds", 30)
            ),
            initializing=any(state.keys() - {"waiting"} for state in init_states.values()),
            at_work="running" in states.get(main, ()),
            lingering=tuple(name for name, state in states.items() if ending and "terminated" not in state),
            stopping=stopping,
            cut_short=bool(cause or disruption),
            orphan={names.JOB_LABEL, names.WORKER_LABEL} <= labels.keys()
            and not metadata.get("ownerReferences"),
            digest=annotations.get(names.SPEC_DIGEST_ANNOTATION, ""),
            main_container=main,
            scheduled_at=_time(scheduled.get("lastTransitionTime")) if "nodeName" in spec else None,
            needs=Needs.from_pod_spec(spec) if unscheduled and "nodeName" not in spec else None,
            notice=annotations.get(names.PLACEMENT_ANNOTATION, ""),
        )

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def failed(self) -> bool:
        """Goes by the main container, whether the others run on, succeed or fail."""
        if self.exit is None:
            return self.phase == "Failed"
        return self.exit.code != 0 or (self.phase == "Failed" and self.cut_short)

    @property
    def alive(self) -> bool:
        return not self.finished and self.delete_by is None

    @property
    def unended(self) -> bool:
        """Alive, and its main container has yet to exit."""
        return self.alive and self.exit is None

    @property
    def running(self) -> bool:
        return self.unended and (self.at_work or (self.phase == "Running" and not self.trouble))

    @property
    def failure(self) -> str:
        cause = self.rejection or self.disruption or self.overuse or (self.exit and self.exit.message)
        return f"pod {self.name} failed: {cause or 'no cause was given'}"


def first_trouble(pods: Iterable[Pod]) -> Trouble | None:
    for pod in pods:
        if pod.trouble:
            return Trouble(pod.trouble.reason, f"pod {pod.name} {pod.trouble.message}")
    return None


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _containers(status: Json) -> list[Json]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _states(status: Json, part: str) -> dict[str, Json]:
    return {each["name"]: each.get("state", {}) for each in status.get(part, ())}


def _trouble(status: Json, scheduled: Json) -> Trouble | None:
    if scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable":
        words = scheduled.get("message", "")
        pending = bool(_CLAIM_PENDING.search(words))
        return Trouble(
            Reason.UNSCHEDULABLE,
            f"cannot be scheduled: {words}",
            _time(scheduled.get("lastTransitionTime")),
            lasting=not pending,
            on_every_node=pending or bool(_CLAIM_UNUSABLE.search(words)),
        )
    for container in _containers(status):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _IMAGE_REASONS:
            # The kubelet's own words alternate between two messages, and each change would be a write.
            message = f"cannot get the image {container.get('image')}; check its name and imagePullSecrets"
            return Trouble(Reason.IMAGE_UNAVAILABLE, message)
        if container.get("restartCount", 0) > 1 and not container.get("ready"):  # a native sidecar
            message = f"cannot start {container['name']}: it keeps crashing; see its log"
            return Trouble(Reason.CONTAINER_CANNOT_START, message)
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


def _exit(main: str, status: Json, created_at: datetime, *, keep_output: bool) -> Exit | None:
    ended = {
        each["name"]: end for each in _containers(status) if (end := each.get("state", {}).get("terminated"))
    }
    name = main
    if status.get("phase") == "Failed" and main not in ended:
        name = next((other for other, end in ended.items() if end["exitCode"]), name)
    if (end := ended.get(name)) is None:
        return None
    detail = ": ".join(filter(None, (end.get("reason"), end.get("message", "").strip()[-400:])))
    message = f"container {name} exited with code {end['exitCode']}" + (f" ({detail})" if detail else "")
    before_start = main not in ended or end.get("reason") == "StartError"
    # With any other reason, the words are the kubelet's or the runtime's.
    its_own = keep_output and end.get("reason") in ("Error", "OOMKilled")
    output = end.get("message", "") if its_own else ""
    return Exit(end["exitCode"], message, _time(end.get("finishedAt")) or created_at, before_start, output)
