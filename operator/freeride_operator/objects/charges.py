"""What a pod counts against a ResourceQuota, by the API server's rules."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from freeride_api import names
from freeride_api.fields import Json, Requirement
from freeride_operator.objects.nodes import Amounts, amounts_of, limits_of, requests_of

# The only count that a pod stays in after it has finished.
_OBJECT_COUNT = "count/pods"
# What the chart caps, and no ResourceQuota can: a pod's slot, on whichever device.
SLOTS = "slots"
_BARE_REQUESTS = ("cpu", "memory", "ephemeral-storage", "hugepages-")
_REFUSAL = re.compile(r'pods "[^"]*" is forbidden: exceeded quota: [^,]+, requested: (\S+), used:')


@dataclass(frozen=True, slots=True)
class Charge:
    """One pod's amounts, under the names that quotas use, such as `requests.memory`."""

    amounts: Amounts = field(default_factory=dict)
    # The quota scopes that the pod is in, with its PriorityClass as that scope's value. None if unknown.
    scopes: Mapping[str, str] | None = None

    @classmethod
    def from_pod_spec(cls, spec: Json) -> "Charge":
        requests, limits = dict(requests_of(spec)), dict(limits_of(spec))
        whole = spec.get("resources") or {}
        requests |= amounts_of(whole.get("requests"))
        limits |= amounts_of(whole.get("limits"))
        amounts = {"pods": requests.pop("pods"), _OBJECT_COUNT: 1.0}
        amounts |= {f"requests.{name}": amount for name, amount in requests.items()}
        amounts |= {f"limits.{name}": amount for name, amount in limits.items()}
        if any(name.startswith(names.SLOT_RESOURCE_PREFIX) for name in requests):
            amounts[SLOTS] = 1
        scopes = {
            "Terminating" if spec.get("activeDeadlineSeconds") else "NotTerminating": "",
            "NotBestEffort" if requests.keys() & {"cpu", "memory"} else "BestEffort": "",
        }
        if priority_class := spec.get("priorityClassName"):
            scopes["PriorityClass"] = priority_class
        return cls(amounts, scopes)

    @classmethod
    def from_refusal(cls, message: str) -> "Charge | None":
        """What the API server says that a pod asked for, if it refused the pod for a full quota."""
        if not (match := _REFUSAL.search(message)):
            return None
        try:
            amounts = amounts_of(dict(part.split("=") for part in match[1].split(",")))
        except ValueError:  # anyone can write an Event
            return None
        return cls({_full_name(name): amount for name, amount in amounts.items()})

    @property
    def has_device(self) -> bool:
        return any(f"requests.{backend.trainer_resource}" in self.amounts for backend in names.Backend)

    def at_least(self, other: "Charge | None") -> "Charge":
        theirs = other.amounts if other else {}
        larger = {name: max(amount, self.amounts.get(name, 0)) for name, amount in theirs.items()}
        return replace(self, amounts={**self.amounts, **larger})

    def once_finished(self) -> "Charge":
        return replace(self, amounts={_OBJECT_COUNT: 1})


@dataclass(frozen=True, slots=True)
class Cap:
    """One resource of one ResourceQuota."""

    quota: str  # its name, or for SLOTS the name of the chart's value
    resource: str
    hard: float
    used: float = 0
    scopes: tuple[Requirement, ...] = ()

    def covers(self, charge: Charge) -> bool:
        return charge.scopes is None or all(scope.matches(charge.scopes) for scope in self.scopes)

    def cost(self, charge: Charge) -> float:
        return charge.amounts.get(self.resource, 0) if self.covers(charge) else 0


@dataclass(frozen=True, slots=True)
class ResourceQuota:
    """The caps that a ResourceQuota enforces, which are those of its status."""

    namespace: str
    caps: tuple[Cap, ...]

    @classmethod
    def from_json(cls, body: Json) -> "ResourceQuota":
        spec, status = body.get("spec", {}), body.get("status", {})
        selected = [
            *({"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())),
            *spec.get("scopeSelector", {}).get("matchExpressions", ()),
        ]
        scopes = tuple(Requirement.model_validate(each | {"key": each["scopeName"]}) for each in selected)
        used = amounts_of(status.get("used"))
        caps = (
            Cap(body["metadata"]["name"], _full_name(name), hard, used.get(name, 0), scopes)
            for name, hard in sorted(amounts_of(status.get("hard")).items())
        )
        return cls(body["metadata"]["namespace"], tuple(caps))


def _full_name(resource: str) -> str:
    return f"requests.{resource}" if resource.startswith(_BARE_REQUESTS) else resource
