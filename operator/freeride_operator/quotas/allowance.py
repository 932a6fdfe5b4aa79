"""Divides a namespace's ResourceQuotas: trainers first, and side pods get what is left."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from freeride_operator.objects.charges import SLOTS, Cap, Charge
from freeride_operator.objects.nodes import format_amount

_ROUNDING = 1e-9
# A quota on one of these refuses every pod that does not state it.
_MANDATORY = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


@dataclass(frozen=True, slots=True)
class Holder:
    """A pod that counts against the quotas, or a side pod that is about to."""

    name: str
    charge: Charge
    leaving: bool = False
    exists: bool = True
    task_uid: str = ""


@dataclass(frozen=True)
class Allowance:
    """What a namespace's quotas leave for new side pods, and which of the present ones must go."""

    free: Mapping[Cap, float] = field(default_factory=dict)
    side_pods: Mapping[str, Holder] = field(default_factory=dict)
    # Why each side pod that has what a trainer needs must go, by the pod's name.
    victims: Mapping[str, str] = field(default_factory=dict)
    # Likewise for each that is beyond the chart's cap on the namespace's slots, which was lowered.
    surplus: Mapping[str, str] = field(default_factory=dict)

    def objection_to(self, charge: Charge) -> str:
        """Why such a pod may not be made now. It has no figure that changes, since each would be a write."""
        for cap, free in self.free.items():
            cost = cap.cost(charge)
            if cap.resource in _MANDATORY and cap.covers(charge) and cap.resource not in charge.amounts:
                return (
                    f"ResourceQuota {cap.quota} takes no pod without {cap.resource}; set"
                    f" resources.{cap.resource} in the template, or a default in a LimitRange"
                )
            if cost > max(free, 0) + _ROUNDING:
                if cap.resource == SLOTS:
                    return f"{_slots_in_words(cap)}, and all are taken; an admin can raise {cap.quota}"
                unit = cap.resource.partition(".")[2]
                needed, hard = format_amount(unit, cost), format_amount(unit, cap.hard)
                remedy = (
                    "raise it, or ask for less in the template"
                    if cost > cap.hard
                    else "the rest is in use, or kept for trainers"
                )
                if cap.resource == "count/pods":
                    remedy += "; finished pods count too, so delete those"
                return f"needs {needed} {cap.resource} of the {hard} in ResourceQuota {cap.quota}; {remedy}"
        return ""

    def room_for(self, charge: Charge) -> float:
        """How many such pods there is room for."""
        costs = ((cap.cost(charge), free) for cap, free in self.free.items())
        return min(((max(free, 0) + _ROUNDING) // cost for cost, free in costs if cost), default=math.inf)

    def with_pod(self, charge: Charge) -> "Allowance":
        return replace(self, free={cap: free - cap.cost(charge) for cap, free in self.free.items()})

    def without_pods(self, names: Collection[str]) -> "Allowance":
        gone = [self.side_pods[name].charge for name in names if name in self.side_pods]
        free = {cap: free + _total(cap, gone) for cap, free in self.free.items()}
        kept = {name: each for name, each in self.side_pods.items() if name not in names}
        return replace(self, free=free, side_pods=kept)


def divide(
    caps: Sequence[Cap], others: Sequence[Holder], side_pods: Sequence[Holder], wanted: Iterable[Charge]
) -> Allowance:
    """`side_pods` come in the order in which they may stay. `wanted` are trainer pods yet to be made."""
    staying = [each.charge for each in others if not each.leaving]
    left = {cap: cap.hard - _total(cap, staying) for cap in caps}
    reserved = dict.fromkeys(caps, 0.0)
    for charge in wanted:
        # A trainer that would be refused even without side pods gains nothing from their going.
        if not _short(left, charge):
            for cap in caps:
                left[cap] -= cap.cost(charge)
                reserved[cap] += cap.cost(charge)

    victims = {}
    contested = {cap: amount for cap, amount in left.items() if reserved[cap]}
    for pod in side_pods:
        if short := _short(contested, pod.charge):
            victims[pod.name] = f"a trainer needs its {short.resource} in ResourceQuota {short.quota}"
        else:
            contested = {cap: amount - cap.cost(pod.charge) for cap, amount in contested.items()}

    existing = [each.charge for each in (*others, *side_pods) if each.exists]
    coming = [each.charge for each in side_pods if not each.exists]
    # The quota's own count and our copy of the pods each lag at times, so the larger holds.
    free = {
        cap: cap.hard - max(cap.used, _total(cap, existing)) - _total(cap, coming) - reserved[cap]
        for cap in caps
    }
    surplus = {
        pod.name: _slots_in_words(cap)
        for cap in caps
        if cap.resource == SLOTS
        for pod in [each for each in side_pods if cap.cost(each.charge)][int(cap.hard) :]
    }
    return Allowance(free, {each.name: each for each in side_pods}, victims, surplus)


def _slots_in_words(cap: Cap) -> str:
    return f"the chart gives this namespace {cap.hard:g} slots for side pods"


def _total(cap: Cap, charges: Iterable[Charge]) -> float:
    return sum(map(cap.cost, charges))


def _short(left: Mapping[Cap, float], charge: Charge) -> Cap | None:
    return next((cap for cap in left if cap.cost(charge) > max(left[cap], 0) + _ROUNDING), None)
