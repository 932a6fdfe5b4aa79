"""Chooses a device for a side pod, or whom to evict for it, or says why it must wait."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from freeride_api.names import Reason
from freeride_api.quantity import GIB, MIB, format_bytes
from freeride_api.task import Obstacle
from freeride_operator.objects.nodes import format_amount
from freeride_operator.placement.hosts import Demand, Device, Host, SidePod

# Yields within this fraction of the best count as equal, and memory decides between them.
_NEAR_ENOUGH = 0.8
# A task runs only in what those of higher priority leave, and takes from those of lower.
_HIGHER_RIVAL, _LOWER_RIVAL = 10.0, 0.5
# A profiling cap leaves a margin, so that a small rise in the trainer's memory does not evict the task.
_CAP_SHARE = 0.9
_MAX_OBSTACLES = 8
# A parked task keeps its context on the device.
_MAX_TURNS, _PARKED_BYTES = 3, GIB
_CLEARABLE = (Reason.INSUFFICIENT_MEMORY, Reason.NO_FREE_SLOT)
# These can pass by themselves: a node that the pod itself does not object to is unsuitable only by a fault.
_PASSING = (*_CLEARABLE, Reason.INSUFFICIENT_NODE_RESOURCES, Reason.HARVEST_DISABLED, Reason.NODE_UNSUITABLE)
# From the obstacle that is nearest to giving way, to the furthest.
_NEARNESS = (
    Reason.RESOURCE_QUOTA_FULL,
    Reason.INSUFFICIENT_NODE_RESOURCES,
    Reason.NO_FREE_SLOT,
    Reason.WARMING_UP,
    Reason.INSUFFICIENT_MEMORY,
    Reason.NODE_UNSUITABLE,
    Reason.HARVEST_DISABLED,
    Reason.CANNOT_FIT,
    Reason.NO_JOB,
)


@dataclass(frozen=True)
class Start:
    """The decision to start the pod on this device."""

    host: Host
    device: Device
    quota_bytes: int


@dataclass(frozen=True)
class MakeRoom:
    """The decision to evict the victims. The pod will fit once all that are leaving have gone."""

    host: Host
    device: Device
    quota_bytes: int
    victims: tuple[SidePod, ...]
    leaving: tuple[SidePod, ...]  # the victims, and those that are leaving anyway


@dataclass(frozen=True)
class Wait:
    """The decision that no device can take the pod, with the reasons."""

    reason: Reason
    message: str
    obstacles: tuple[Obstacle, ...] = ()

    def is_nearer_than(self, reason: Reason) -> bool:
        return _NEARNESS.index(self.reason) < _NEARNESS.index(reason)


_Option = tuple[Host, Device]
_Blocked = tuple[Reason, Host, Device]


def place(demand: Demand, hosts: Iterable[Host]) -> Start | MakeRoom | Wait:
    """It goes through every device of the cluster, which is most of the operator's work for a new task."""
    hosts = list(hosts)
    fitting, blocked = _sort_out(demand, hosts)
    if not fitting and any(device.lendable_bytes for _, _, device in blocked):
        fitting, blocked = _sort_out(demand, (_with_lent_memory(demand, host) for host in hosts))
    if fitting:
        host, device = _best(demand, fitting)
        cap = int(device.free_bytes * _CAP_SHARE) // MIB * MIB if demand.profiling else 0
        return Start(host, device, max(demand.memory_bytes, cap))
    full = [(host, device) for reason, host, device in blocked if _may_clear(demand, reason, device)]
    if clearances := [found for host, device in full if (found := _clearance(demand, host, device))]:
        return min(clearances, key=_harm)
    if turns := [(host, device) for host, device in full if _can_take_turns(demand, host, device)]:
        return Start(*_best(demand, turns), demand.memory_bytes)
    return _explain(demand, blocked)


def has_untried_device(demand: Demand, hosts: Iterable[Host]) -> bool:
    """Whether a device that it has not been found unfit for could take it, now or once it is free."""
    fitting, blocked = _sort_out(replace(demand, avoided_nodes={}), hosts)
    return bool(fitting) or any(
        reason is Reason.WARMING_UP or (reason in _PASSING and device.offered_bytes >= demand.memory_bytes)
        for reason, host, device in blocked
        if not demand.needs.objection_to(host.node)
    )


def _sort_out(demand: Demand, hosts: Iterable[Host]) -> tuple[list[_Option], list[_Blocked]]:
    """The devices that can take the pod, and the others with their obstacles. Every constraint is here."""
    fitting: list[_Option] = []
    blocked: list[_Blocked] = []
    for host, devices in _permitted(demand, hosts):
        objection, short = _objection(demand, host), demand.needs.shortages(host.free)
        for device in devices:
            if demand.unfit_devices and demand.why_unfit(device) is not None:
                blocked.append((Reason.CANNOT_FIT, host, device))
            elif objection:
                blocked.append((Reason.NODE_UNSUITABLE, host, device))
            elif device.closed:
                blocked.append((device.closed[0], host, device))
            elif device.free_bytes < _needed_bytes(demand, device):
                blocked.append((Reason.INSUFFICIENT_MEMORY, host, device))
            elif len(device.side_pods) >= device.slots:
                blocked.append((Reason.NO_FREE_SLOT, host, device))
            elif short:
                blocked.append((Reason.INSUFFICIENT_NODE_RESOURCES, host, device))
            else:
                fitting.append((host, device))
    return fitting, blocked


def _with_lent_memory(demand: Demand, host: Host) -> Host:
    """The host as a pod that can be parked finds it, with what its trainers lend as part of their offers."""
    if not demand.can_park_on(host):
        return host
    lending = (
        replace(each, offered_bytes=max(each.offered_bytes, each.lendable_bytes)) for each in host.devices
    )
    return replace(host, devices=tuple(lending))


def _can_take_turns(demand: Demand, host: Host, device: Device) -> bool:
    """Whether each task there, and this one, would fit while all the others are parked."""
    others = device.side_pods
    if (
        not demand.can_park_on(host)
        or demand.needs.shortages(host.free)
        or len(others) >= min(device.slots, _MAX_TURNS)
    ):
        return False
    largest = max([demand.memory_bytes, *(each.quota_bytes for each in others)])
    equals = all(each.can_park and device.rank_of(each) == device.rank_of(demand) for each in others)
    return equals and largest + len(others) * _PARKED_BYTES <= device.offered_bytes


def _may_clear(demand: Demand, reason: Reason, device: Device) -> bool:
    first = reason is Reason.INSUFFICIENT_NODE_RESOURCES and device.job.puts_first(demand.namespace)
    return first or reason in _CLEARABLE


def _permitted(demand: Demand, hosts: Iterable[Host]) -> Iterator[tuple[Host, Iterable[Device]]]:
    """Other tenants' devices are left out altogether, so that no message tells of them."""
    verdicts: dict[str, bool] = {}

    def is_permitted(device: Device) -> bool:
        uid = device.job.metadata.uid
        if uid not in verdicts:
            verdicts[uid] = demand.may_run_in(device.job)
        return verdicts[uid]

    return ((host, filter(is_permitted, host.devices)) for host in hosts)


def _objection(demand: Demand, host: Host) -> str:
    return demand.avoided_nodes.get(host.node.name) or demand.needs.objection_to(host.node)


def _needed_bytes(demand: Demand, device: Device) -> int:
    # A task of unknown size that was profiled in the crumbs of a device would only run out of memory.
    return max(demand.memory_bytes, device.offered_bytes // 2) if demand.profiling else demand.memory_bytes


def _best(demand: Demand, options: Sequence[_Option]) -> _Option:
    if demand.profiling:
        return max(options, key=lambda option: option[1].free_bytes)
    # Only on an idle device does a task add to the harvest. Elsewhere it shares what is already gathered.
    yields = [(_expected_yield(demand, each), host, each) for host, each in options if not each.side_pods]
    if not any(expected for expected, _, _ in yields):
        yields = [(_expected_yield(demand, each), host, each) for host, each in options]
    enough = _NEAR_ENOUGH * max(expected for expected, _, _ in yields)
    good = (each for each in yields if each[0] >= enough)
    # The tightest fit keeps roomy stages for large tasks.
    _, host, device = min(good, key=lambda each: (each[2].free_bytes, -each[0]))
    return host, device


def _expected_yield(demand: Demand, device: Device) -> float:
    """The fraction of the time that the task would run on this device."""
    rivals = 0.0
    for other in device.side_pods:
        if device.rank_of(other) == device.rank_of(demand):
            rivals += 1
        else:
            rivals += _HIGHER_RIVAL if device.rank_of(other) > device.rank_of(demand) else _LOWER_RIVAL
    alone = device.share_in_steps_of(demand.step_seconds) if demand.step_seconds else device.usable_share
    return alone / (1 + rivals)


def _clearance(demand: Demand, host: Host, device: Device) -> MakeRoom | None:
    """The least that must leave this device for the task to fit, if that can be done."""
    needed = _needed_bytes(demand, device)
    if device.offered_bytes < needed:
        return None
    staying = [each for each in device.side_pods if not each.leaving]

    def is_lower(side_pod: SidePod) -> bool:
        return device.rank_of(side_pod) < device.rank_of(demand)

    def suffices(victims: Sequence[SidePod]) -> bool:
        kept = [each for each in staying if each not in victims]
        # One that is only restarted for its spare memory must still fit when it comes back.
        returning = [each for each in victims if each in staying and not is_lower(each)]
        taken = sum(each.quota_bytes for each in kept)
        taken += sum(each.quota_bytes - each.spare_bytes for each in returning)
        if device.offered_bytes - taken < needed or len(kept + returning) >= device.slots:
            return False
        return not guests or not demand.needs.shortages(host.without([*going, *victims]).free)

    # Guests also give up the node's CPU and memory, on any device whose job puts this namespace first.
    first = [
        each
        for each in host.devices
        if device.job.puts_first(demand.namespace) and each.job.puts_first(demand.namespace)
    ]
    guests = [pod for each in first for pod in each.side_pods if pod.namespace != demand.namespace]
    going = [each for each in device.side_pods if each.leaving]
    going += [each for each in guests if each.leaving and each not in going]
    others = [each for each in staying if each.task_uid != demand.task_uid and demand.may_evict]
    victims = [each for each in others if is_lower(each) or each.spare_bytes]
    victims += [each for each in guests if demand.may_evict and not each.leaving and each not in victims]
    if not suffices(victims):
        return None
    # Spare the most important first, and among equals the one that has run longest. Ties must fall alike in
    # every plan, or one that is made while a victim's eviction is being written would evict another too.
    for side_pod in sorted(victims, key=lambda x: (-device.rank_of(x), x.order, x.pod, x.task_uid)):
        if suffices(fewer := [each for each in victims if each is not side_pod]):
            victims = fewer
    leaving = (*going, *victims)
    short = demand.needs.shortages(host.without(leaving).free)
    return None if short else MakeRoom(host, device, needed, tuple(victims), leaving)


def _harm(clearance: MakeRoom) -> tuple[bool, int, int, int, str, str]:
    priorities = [clearance.device.rank_of(victim) for victim in clearance.victims]
    harm = bool(priorities), max(priorities, default=0), len(priorities), clearance.device.offered_bytes
    return *harm, clearance.host.node.name, clearance.device.id


def _explain(demand: Demand, blocked: Sequence[_Blocked]) -> Wait:
    if not blocked:
        selected = " matches spec.jobSelector and" if demand.job_selector else ""
        return Wait(
            Reason.NO_JOB,
            f"no running PipelineTrainingJob{selected} takes side tasks from namespace {demand.namespace};"
            " start one here, or have this namespace added to one's harvest.allowNamespaces",
        )

    def distance(entry: _Blocked) -> tuple[int, bool, int, int]:
        reason, _, device = entry
        too_small = device.offered_bytes < demand.memory_bytes
        return _NEARNESS.index(reason), too_small, -device.offered_bytes * too_small, -device.free_bytes

    nearest = heapq.nsmallest(_MAX_OBSTACLES, blocked, key=distance)
    obstacles = tuple(
        Obstacle(
            node=host.node.name,
            device=device.id,
            job=device.job.metadata.key,
            reason=reason,
            message=_describe(demand, reason, host, device),
        )
        for reason, host, device in nearest
    )
    reason, _, device = nearest[0]
    message = obstacles[0].message
    if reason is Reason.INSUFFICIENT_MEMORY:
        needed = _need_in_words(demand, device)
        if device.offered_bytes < demand.memory_bytes:
            message = f"{needed}; the most any GPU offers is {format_bytes(device.offered_bytes)}"
        else:
            message = f"{needed}; the most that is free on a GPU large enough is {_free_in_words(device)}"
    return Wait(reason, f"{message} ({device})", obstacles)


def _describe(demand: Demand, reason: Reason, host: Host, device: Device) -> str:
    if reason is Reason.INSUFFICIENT_MEMORY:
        return f"{_need_in_words(demand, device)}; free is {_free_in_words(device)}"
    if reason is Reason.CANNOT_FIT:
        return f"it could not run there: {demand.why_unfit(device)}"
    if reason is Reason.NO_FREE_SLOT:
        return f"all {device.slots} slots for side pods are taken"
    if reason is Reason.INSUFFICIENT_NODE_RESOURCES:
        return "; ".join(
            f"needs {format_amount(name, demand.needs.requests[name])} {name}, and node {host.node.name}"
            f" has {format_amount(name, host.free.get(name, 0))} free"
            for name in demand.needs.shortages(host.free)
        )
    if objection := _objection(demand, host):
        return f"node {host.node.name} {objection}"
    assert device.closed is not None
    return device.closed[1]


def _need_in_words(demand: Demand, device: Device) -> str:
    purpose = " to be profiled" if demand.profiling else ""
    return f"needs {format_bytes(_needed_bytes(demand, device))}{purpose}"


def _free_in_words(device: Device) -> str:
    return f"{format_bytes(max(device.free_bytes, 0))} of {format_bytes(device.offered_bytes)}"
