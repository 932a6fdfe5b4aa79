"""The placement policy: `place` is all of it."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from freeride_api.names import Reason
from freeride_api.quantity import MIB, format_bytes
from freeride_api.task import Obstacle
from freeride_operator.objects.nodes import format_amount
from freeride_operator.placement.hosts import Demand, Host, Resident, Site

# Lost from each bubble to waking the task, and to stopping it in time.
_SWITCH_SECONDS = 0.002
# Yields within this fraction of the best count as equal, and memory decides between them.
_NEAR_ENOUGH = 0.8
# A task runs only in what those of higher priority leave, and takes from those of lower.
_HIGHER_RIVAL, _LOWER_RIVAL = 10.0, 0.5
# A profiling cap leaves a margin, so that a small rise in the trainer's memory does not evict the task.
_CAP_SHARE = 0.9
_MAX_OBSTACLES = 8
# From the obstacle that is nearest to giving way, to the furthest.
_NEARNESS = (
    Reason.RESOURCE_QUOTA_FULL,
    Reason.INSUFFICIENT_NODE_RESOURCES,
    Reason.NO_FREE_SLOT,
    Reason.WARMING_UP,
    Reason.INSUFFICIENT_MEMORY,
    Reason.NODE_UNSUITABLE,
    Reason.HARVEST_DISABLED,
    Reason.NO_JOB,
)


@dataclass(frozen=True)
class Start:
    host: Host
    site: Site
    quota_bytes: int


@dataclass(frozen=True)
class MakeRoom:
    """It will fit once these, and those already leaving, have gone."""

    host: Host
    site: Site
    quota_bytes: int
    victims: tuple[Resident, ...]


@dataclass(frozen=True)
class Wait:
    reason: Reason
    message: str
    obstacles: tuple[Obstacle, ...] = ()

    def is_nearer_than(self, reason: Reason) -> bool:
        return _NEARNESS.index(self.reason) < _NEARNESS.index(reason)


class _Option(NamedTuple):
    host: Host
    site: Site


def place(demand: Demand, hosts: Iterable[Host]) -> Start | MakeRoom | Wait:
    usable: list[_Option] = []
    fitting: list[_Option] = []
    blocked: list[tuple[Reason, _Option]] = []
    for option, objection, short in _permitted(demand, hosts):
        site = option.site
        if objection:
            blocked.append((Reason.NODE_UNSUITABLE, option))
        elif site.closed:
            blocked.append((site.closed[0], option))
        elif site.free_bytes < _needed_bytes(demand, site):
            usable.append(option)
            blocked.append((Reason.INSUFFICIENT_MEMORY, option))
        elif len(site.residents) >= site.slots:
            usable.append(option)
            blocked.append((Reason.NO_FREE_SLOT, option))
        elif short:
            blocked.append((Reason.INSUFFICIENT_NODE_RESOURCES, option))
        else:
            fitting.append(option)
    if fitting:
        host, site = _best(demand, fitting)
        cap = int(site.free_bytes * _CAP_SHARE) // MIB * MIB if demand.profiling else 0
        return Start(host, site, max(demand.memory_bytes, cap))
    clearances = [found for option in usable if (found := _clearance(demand, option))]
    return min(clearances, key=_harm) if clearances else _explain(demand, blocked)


def usable_share(site: Site, step_seconds: float | None) -> float:
    """The fraction of the time that a task would run on this device, if it were alone there."""
    total = 0.0
    for seconds, share in site.bubbles:
        usable = seconds - _SWITCH_SECONDS
        if usable > 0:
            total += share * (usable - usable % step_seconds if step_seconds else usable) / seconds
    return total


def _permitted(demand: Demand, hosts: Iterable[Host]) -> Iterator[tuple[_Option, str, bool]]:
    """Other tenants' devices are left out altogether, so that no message tells of them."""
    verdicts: dict[str, bool] = {}
    for host in hosts:
        objection, short = _objection(demand, host), bool(demand.needs.shortages(host.free))
        for site in host.sites:
            uid = site.job.metadata.uid
            if uid not in verdicts:
                verdicts[uid] = demand.may_ride(site.job)
            if verdicts[uid]:
                yield _Option(host, site), objection, short


def _objection(demand: Demand, host: Host) -> str:
    return demand.avoided_nodes.get(host.node.name) or demand.needs.objection_to(host.node)


def _needed_bytes(demand: Demand, site: Site) -> int:
    # A task of unknown size that was profiled in the crumbs of a device would only run out of memory.
    return max(demand.memory_bytes, site.offered_bytes // 2) if demand.profiling else demand.memory_bytes


def _best(demand: Demand, options: Sequence[_Option]) -> _Option:
    if demand.profiling:
        return max(options, key=lambda option: option.site.free_bytes)
    # Only on an idle device does a task add to the harvest. Elsewhere it shares what is already gathered.
    idle = [option for option in options if not option.site.residents]
    yields = [(_expected_yield(demand, option.site), option) for option in idle]
    if not any(expected for expected, _ in yields):
        yields = [(_expected_yield(demand, option.site), option) for option in options]
    enough = _NEAR_ENOUGH * max(expected for expected, _ in yields)
    good = (each for each in yields if each[0] >= enough)
    # The tightest fit keeps roomy stages for large tasks.
    return min(good, key=lambda each: (each[1].site.free_bytes, -each[0]))[1]


def _expected_yield(demand: Demand, site: Site) -> float:
    rivals = 0.0
    for other in site.residents:
        if other.priority == demand.priority:
            rivals += 1
        else:
            rivals += _HIGHER_RIVAL if other.priority > demand.priority else _LOWER_RIVAL
    return usable_share(site, demand.step_seconds) / (1 + rivals)


def _clearance(demand: Demand, option: _Option) -> MakeRoom | None:
    """The least that must leave this device for the task to fit, if that can be done."""
    host, site = option
    needed = _needed_bytes(demand, site)
    if site.offered_bytes < needed:
        return None
    staying = [each for each in site.residents if not each.leaving]

    def is_lower(resident: Resident) -> bool:
        return resident.priority < demand.priority

    def suffices(victims: Sequence[Resident]) -> bool:
        kept = [each for each in staying if each not in victims]
        # One that is only restarted for its spare memory must still fit when it comes back.
        returning = [each for each in victims if not is_lower(each)]
        taken = sum(each.quota_bytes for each in kept)
        taken += sum(each.quota_bytes - each.spare_bytes for each in returning)
        return site.offered_bytes - taken >= needed and len(kept + returning) < site.slots

    others = [each for each in staying if each.task_uid != demand.task_uid and demand.may_evict]
    victims = [each for each in others if is_lower(each) or each.spare_bytes]
    if not suffices(victims):
        return None
    # Spare the most important first, and among equals the one that has run longest.
    for resident in sorted(victims, key=lambda each: (-each.priority, each.order)):
        if suffices(fewer := [each for each in victims if each is not resident]):
            victims = fewer
    for resident in site.residents:
        if resident.leaving or resident in victims:
            host = host.without_resident(resident.task_uid, resident.pod)
    return None if demand.needs.shortages(host.free) else MakeRoom(option.host, site, needed, tuple(victims))


def _harm(clearance: MakeRoom) -> tuple[bool, int, int, int]:
    priorities = [victim.priority for victim in clearance.victims]
    return bool(priorities), max(priorities, default=0), len(priorities), clearance.site.offered_bytes


def _explain(demand: Demand, blocked: Sequence[tuple[Reason, _Option]]) -> Wait:
    if not blocked:
        selected = " matches spec.jobSelector and" if demand.job_selector else ""
        return Wait(
            Reason.NO_JOB,
            f"no running PipelineTrainingJob{selected} takes side tasks from namespace {demand.namespace};"
            " start one here, or have this namespace added to one's harvest.allowNamespaces",
        )

    def distance(entry: tuple[Reason, _Option]) -> tuple[int, bool, int, int]:
        reason, (_, site) = entry
        too_small = site.offered_bytes < demand.memory_bytes
        return _NEARNESS.index(reason), too_small, -site.offered_bytes * too_small, -site.free_bytes

    nearest = heapq.nsmallest(_MAX_OBSTACLES, blocked, key=distance)
    obstacles = tuple(
        Obstacle(
            node=host.node.name,
            device=site.device,
            job=site.job.metadata.key,
            reason=reason,
            message=_describe(demand, reason, host, site),
        )
        for reason, (host, site) in nearest
    )
    reason, (_, site) = nearest[0]
    message = obstacles[0].message
    if reason is Reason.INSUFFICIENT_MEMORY:
        needed = _need_in_words(demand, site)
        if site.offered_bytes < demand.memory_bytes:
            message = f"{needed}; the most any GPU offers is {format_bytes(site.offered_bytes)}"
        else:
            message = f"{needed}; the most that is free on a GPU large enough is {_free_in_words(site)}"
    return Wait(reason, f"{message} ({site})", obstacles)


def _describe(demand: Demand, reason: Reason, host: Host, site: Site) -> str:
    if reason is Reason.INSUFFICIENT_MEMORY:
        return f"{_need_in_words(demand, site)}; free is {_free_in_words(site)}"
    if reason is Reason.NO_FREE_SLOT:
        return f"all {site.slots} slots for side pods are taken"
    if reason is Reason.INSUFFICIENT_NODE_RESOURCES:
        return "; ".join(
            f"needs {format_amount(name, demand.needs.requests[name])} {name}, and node {host.node.name}"
            f" has {format_amount(name, host.free.get(name, 0))} free"
            for name in demand.needs.shortages(host.free)
        )
    if objection := _objection(demand, host):
        return f"node {host.node.name} {objection}"
    assert site.closed is not None
    return site.closed[1]


def _need_in_words(demand: Demand, site: Site) -> str:
    return f"needs {format_bytes(_needed_bytes(demand, site))}" + (
        " to be profiled" if demand.profiling else ""
    )


def _free_in_words(site: Site) -> str:
    return f"{format_bytes(max(site.free_bytes, 0))} of {format_bytes(site.offered_bytes)}"
