"""Nodes, whether their sidecars are there, and the scheduler's rules for which pods they take."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from freeride_api.fields import Json
from freeride_api.names import Backend
from freeride_api.quantity import format_bytes, parse_quantity

Amounts = Mapping[str, float]
# A term of a node affinity, as tests: a label (None for the node's name), an operator and values.
_Term = list[tuple[str | None, str, tuple[str, ...]]]


@dataclass(frozen=True, slots=True)
class Node:
    """What a node offers, and what keeps pods off it."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Json, ...] = ()
    allocatable: Amounts = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False

    @classmethod
    def from_json(cls, body: Json) -> "Node":
        spec, status = body.get("spec", {}), body.get("status", {})
        return cls(
            name=body["metadata"]["name"],
            labels=body["metadata"].get("labels", {}),
            taints=tuple(taint for taint in spec.get("taints", ()) if taint["effect"] != "PreferNoSchedule"),
            allocatable=amounts_of(status.get("allocatable")),
            ready=any(
                each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ())
            ),
            cordoned=spec.get("unschedulable", False),
        )


@dataclass(frozen=True)
class Absence:
    """A node's sidecar that is away, or cannot be heard. Its HarvestNode keeps the last report."""

    message: str
    since: datetime
    # If not, the sidecar may well be at work behind a broken network.
    certain: bool = True


def absence_on(node: Node, backend: Backend, earlier: Absence | None, now: datetime) -> Absence | None:
    """A kubelet goes on naming the resources of a plugin that it has lost, and offers none of them."""
    offered = node.allocatable.get(backend.sidecar_resource)
    if offered is None or (offered and node.ready):
        return None
    if not node.ready:
        return Absence(f"node {node.name} is not ready", now, certain=False)
    since = earlier.since if earlier and earlier.certain else now
    return Absence(f"the sidecar of node {node.name} is away; check its freeride-sidecar pod", since)


@dataclass(frozen=True, slots=True)
class Needs:
    """What a pod asks of a node."""

    requests: Amounts = field(default_factory=dict)
    node_selector: Mapping[str, str] = field(default_factory=dict)
    affinity_terms: tuple[_Term, ...] = ()
    tolerations: tuple[Json, ...] = ()

    @classmethod
    def from_pod_spec(cls, spec: Json) -> "Needs":
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
        return cls(
            requests=requests_of(spec),
            node_selector=dict(spec.get("nodeSelector") or {}),
            affinity_terms=tuple(map(_term, required.get("nodeSelectorTerms") or ())),
            tolerations=tuple(map(dict, spec.get("tolerations") or ())),
        )

    def objection_to(self, node: Node) -> str:
        """Why the node is out of the question, however empty it is; nothing if it is not."""
        if not node.ready:
            return "is not ready"
        if node.cordoned:
            return "is cordoned"
        for taint in node.taints:
            if not any(_tolerates(toleration, taint) for toleration in self.tolerations):
                return f"has the taint {taint['key']}:{taint['effect']}, which the pod does not tolerate"
        for key, value in self.node_selector.items():
            if node.labels.get(key) != value:
                return f"lacks the label {key}={value} of the pod's nodeSelector"
        if self.affinity_terms and not any(_satisfies(node, term) for term in self.affinity_terms):
            return "does not match the pod's node affinity"
        return ""

    def with_memory(self, more_bytes: int) -> "Needs":
        requests = {**self.requests, "memory": self.requests.get("memory", 0) + more_bytes}
        return replace(self, requests=requests) if more_bytes else self

    def shortages(self, free: Amounts) -> list[str]:
        return [name for name, amount in self.requests.items() if amount > max(free.get(name, 0), 0) + 1e-9]


def requests_of(spec: Json) -> Amounts:
    return dict(_summed(spec, _requested) + Counter(amounts_of(spec.get("overhead"))) + Counter(pods=1))


def limits_of(spec: Json) -> Amounts:
    limits = _summed(spec, lambda each: Counter(amounts_of((each.get("resources") or {}).get("limits"))))
    overhead = amounts_of(spec.get("overhead"))
    return {name: amount + overhead.get(name, 0) for name, amount in limits.items()}


def _summed(spec: Json, amounts: Callable[[Json], Counter[str]]) -> Counter[str]:
    """As the scheduler counts: an init container runs alone, but for the sidecars started before it."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running += amounts(container)
        else:
            peak |= running + amounts(container)
    for container in spec["containers"]:
        running += amounts(container)
    return running | peak


def remaining(free: Amounts, taken: Iterable[Amounts]) -> Amounts:
    left = dict(free)
    for amounts in taken:
        for name, amount in amounts.items():
            left[name] = left.get(name, 0) - amount
    return left


def format_amount(name: str, amount: float) -> str:
    amount = max(amount, 0)
    return format_bytes(int(amount)) if name in ("memory", "ephemeral-storage") else f"{round(amount, 3):g}"


def _requested(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    return Counter({**amounts_of(resources.get("limits")), **amounts_of(resources.get("requests"))})


def amounts_of(quantities: Json | None) -> Amounts:
    return {name: float(parse_quantity(value)) for name, value in (quantities or {}).items()}


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def _term(term: Json) -> _Term:
    of_labels = [(each["key"], each) for each in term.get("matchExpressions") or ()]
    of_name = [(None, each) for each in term.get("matchFields") or ()]
    return [(key, each["operator"], tuple(each.get("values") or ())) for key, each in of_labels + of_name]


def _satisfies(node: Node, term: _Term) -> bool:
    verdicts = [_holds(node.labels.get(key) if key else node.name, op, values) for key, op, values in term]
    return bool(verdicts) and all(verdicts)


def _holds(value: str | None, operator: str, values: tuple[str, ...]) -> bool:
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        excess = int(value or "") - int(values[0])
    except (ValueError, IndexError):
        return False
    return excess > 0 if operator == "Gt" else excess < 0
