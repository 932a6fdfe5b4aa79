"""Every reason for which the sidecar evicts a side task, as constants and pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass

from freeride_api.states import DeviceState, EvictionReason, Gate
from freeride_sidecar.model import Eviction, Harvest
from freeride_sidecar.scheduling.memory import Memory, size

# A running trainer reconnects to a new sidecar within a second.
_SILENCE_PATIENCE_NS = 15_000_000_000
_ATTACH_PATIENCE_NS = 3_000_000_000  # NVML may list a process before MPS does
_STARVED_ITERATIONS = 12
_BLAMEWORTHY_SHARE = 0.1  # of the time that the busiest task was granted
AT_ONCE = 0


@dataclass(frozen=True)
class Verdict:
    """An eviction, and the longest time to checkpoint that its cause allows."""

    reason: EvictionReason
    message: str
    window_ns: int = 1 << 62

    @property
    def eviction(self) -> Eviction:
        return Eviction(self.reason, self.message)


DELETED = Verdict(EvictionReason.DELETED, "it was told to leave")
UNASSIGNED = Verdict(EvictionReason.DELETED, "it was told to leave", AT_ONCE)
TRAINER_DETACHED = Verdict(EvictionReason.TRAINER_ENDED, "the trainer's process ended or detached")
TRAINER_REPLACED = Verdict(EvictionReason.TRAINER_ENDED, "a new trainer has the device", AT_ONCE)
ENDED_UNSEEN = Verdict(
    EvictionReason.TRAINER_ENDED, "the trainer ended while the node's sidecar was away", AT_ONCE
)
SIDECAR_LOST = Verdict(EvictionReason.SIDECAR_LOST, "the node's sidecar stayed away", AT_ONCE)


def for_flood(what: str) -> Verdict:
    """For a task past one of the socket's rates. Refusals cost time too, so it is not left to try again."""
    return Verdict(EvictionReason.FLOODING, f"it sent the sidecar {what}", AT_ONCE)


@dataclass(frozen=True)
class Occupancy:
    """What a device's trainer leaves for side tasks."""

    state: DeviceState
    message: str
    trainer_ended: bool
    enabled: bool
    silent_ns: int  # how long side tasks have been there with no hook connected
    exclusive_in_ns: int


def for_device(device: Occupancy) -> Verdict | None:
    """Why every side task of a device must go, if they must."""
    if device.state is DeviceState.FAULTED:
        return Verdict(EvictionReason.DEVICE_FAULT, device.message, AT_ONCE)
    if device.state is DeviceState.EXCLUSIVE:
        return Verdict(EvictionReason.EXCLUSIVE, device.message, device.exclusive_in_ns)
    if device.state is DeviceState.FREE or device.trainer_ended:
        return Verdict(EvictionReason.TRAINER_ENDED, "the trainer no longer holds the device")
    if not device.enabled:
        return Verdict(EvictionReason.HARVEST_DISABLED, "harvesting is switched off")
    if device.state is DeviceState.UNSUPPORTED or device.silent_ns > _SILENCE_PATIENCE_NS:
        return Verdict(EvictionReason.TRAINER_ENDED, "the trainer no longer signals")
    return None


@dataclass(frozen=True)
class Conduct:
    """How one side task has lately behaved, and whether it can be controlled."""

    problem: str  # why it cannot be frozen, or be found by the warden
    trainer_ended_unseen: bool
    overrun_ns: int
    pause_timeout_ns: int
    unattached_ns: int  # how long it has had the GPU open outside MPS
    starved_iterations: int  # for which its next piece of work has been too long for any bubble
    gate: Gate
    need_ns: int
    longest_bubble_ns: int


def for_conduct(task: Conduct) -> Verdict | None:
    """Why one side task must go at once, if it must."""
    if task.problem:
        return Verdict(EvictionReason.DEVICE_FAULT, task.problem, AT_ONCE)
    if task.trainer_ended_unseen:
        return ENDED_UNSEEN
    if task.overrun_ns > task.pause_timeout_ns:
        message = f"it kept working for over {task.pause_timeout_ns / 1e6:g} ms after its bubble"
        return Verdict(EvictionReason.PAUSE_TIMEOUT, message + "; shorten its steps or kernels", AT_ONCE)
    if task.unattached_ns > _ATTACH_PATIENCE_NS:
        message = "it opened the GPU without MPS, so no quota binds it; check the node's MPS daemon"
        return Verdict(EvictionReason.MPS_NOT_ATTACHED, message, AT_ONCE)
    if task.starved_iterations > _STARVED_ITERATIONS:
        piece = "kernel, graph or copy" if task.gate is Gate.LAUNCH else "step"
        message = f"one {piece} takes {task.need_ns / 1e6:.0f} ms, and the longest bubble is "
        message += f"{task.longest_bubble_ns / 1e6:.0f} ms; split it, or use a smaller batch"
        return Verdict(EvictionReason.CANNOT_FIT, message, AT_ONCE)
    return None


@dataclass(frozen=True)
class Share:
    """One side task's part in what the guard has measured."""

    owner: str
    granted_ns: int
    stops_late: bool
    overruns: int


def for_cost(cost: float, budget: float, shares: Sequence[Share]) -> dict[str, Verdict]:
    """By owner, the task to blame when even the smallest ration is over budget. It is one that ran."""
    least_ns = _BLAMEWORTHY_SHARE * max((each.granted_ns for each in shares), default=0)
    suspects = [each for each in shares if each.granted_ns > least_ns]
    worst = max(suspects, key=lambda each: (each.stops_late, each.overruns, each.granted_ns), default=None)
    message = f"even in a few bubbles it costs training {cost:.1%}, of a budget of {budget:.1%}"
    return {worst.owner: Verdict(EvictionReason.CANNOT_FIT, message)} if worst else {}


@dataclass(frozen=True)
class Holding:
    """One side task's memory."""

    owner: str
    priority: int
    quota_bytes: int
    used_bytes: int
    leaving: bool = False


def for_memory(memory: Memory, harvest: Harvest, holdings: Sequence[Holding]) -> dict[str, Verdict]:
    """By owner, who must give memory back: the lowest priority first, then the last of `holdings`."""
    found = {
        each.owner: Verdict(
            EvictionReason.QUOTA_EXCEEDED,
            f"it uses {size(each.used_bytes)} of a quota of {size(each.quota_bytes)}; raise gpuMemory",
            AT_ONCE,
        )
        for each in holdings
        if each.used_bytes > each.quota_bytes
    }
    # A quarter of the headroom is slack, so that a task given a whole offer survives the trainer's ripples.
    slack_bytes = harvest.headroom_bytes // 4
    free_bytes = memory.total_bytes - memory.used_bytes
    short_bytes = harvest.headroom_bytes - slack_bytes - free_bytes
    short_bytes -= sum(each.used_bytes for each in holdings if each.owner in found)
    staying = [each for each in holdings if each.owner not in found]
    excess_bytes = sum(each.quota_bytes for each in staying if not each.leaving)
    excess_bytes -= memory.spare_bytes(harvest) + slack_bytes

    staying.reverse()
    for each in sorted(staying, key=lambda each: (not each.leaving, each.priority)):
        if short_bytes > 0:
            message = f"only {size(free_bytes)} was free, of a headroom of {size(harvest.headroom_bytes)}"
            found[each.owner] = Verdict(EvictionReason.MEMORY_PRESSURE, message, AT_ONCE)
        elif excess_bytes > 0 and not each.leaving:
            offer = size(memory.offer_bytes(harvest))
            message = f"its quota is {size(each.quota_bytes)}, and the device now offers {offer} in all"
            found[each.owner] = Verdict(EvictionReason.OFFER_SHRANK, message)
        short_bytes -= each.used_bytes
        excess_bytes -= 0 if each.leaving else each.quota_bytes
    return found
