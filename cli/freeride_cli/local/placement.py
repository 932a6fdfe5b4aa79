"""Chooses a local side task's device and quota. Pure logic."""

from collections.abc import Sequence
from dataclasses import dataclass

from freeride_api.quantity import GIB, format_bytes
from freeride_sidecar.model import DeviceSnapshot

_CONTEXT_BYTES = GIB  # what a parked task keeps on the GPU, at most
_MOST_TAKING_TURNS = 3


@dataclass(frozen=True)
class Demand:
    """What a side task asks of a device."""

    memory_bytes: int | None  # without it, an equal part of most of what a device offers
    can_park: bool
    equals: int  # how many tasks may run at a time, itself included


@dataclass(frozen=True)
class Place:
    """A device, and the quota there."""

    device: str
    quota_bytes: int


def choose(demand: Demand, ready: Sequence[DeviceSnapshot]) -> Place | str:
    """A place, or why there is none. It prefers offered memory, then lent memory, then taking turns."""
    sharing = -(-demand.equals // len(ready))
    most = {d.id: max(d.offered_bytes, d.lendable_bytes * demand.can_park) for d in ready}
    shared = {d.id: d.offered_bytes if d.offered_bytes >= GIB else most[d.id] for d in ready}
    quotas = {d.id: demand.memory_bytes or shared[d.id] * 3 // 4 // sharing for d in ready}
    taken = {d.id: sum(task.quota_bytes for task in d.tasks) for d in ready}
    rooms = (
        {d.id: d.offered_bytes - taken[d.id] for d in ready},
        {d.id: most[d.id] - taken[d.id] for d in ready},
        {
            d.id: most[d.id] - len(d.tasks) * _CONTEXT_BYTES
            for d in ready
            if demand.can_park and _has_turns(d)
        },
    )
    for room in rooms:
        if fitting := [device for device in ready if 0 < quotas[device.id] <= room.get(device.id, 0)]:
            device = max(fitting, key=lambda d: (d.bubble_share / (1 + len(d.tasks)), -len(d.tasks)))
            return Place(device.id, quotas[device.id])
    needs, left = format_bytes(min(quotas.values())), format_bytes(max(0, *rooms[1].values()))
    return f"it needs {needs}; the most any device has left to offer is {left}"


def _has_turns(device: DeviceSnapshot) -> bool:
    return len(device.tasks) < _MOST_TAKING_TURNS and not any(task.cannot_park for task in device.tasks)
