"""Every reason for which the sidecar evicts a side task, as constants and pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass

from freeride_api.states import DeviceState, EvictionReason, Gate
from freeride_sidecar.model import Eviction, Harvest
from freeride_sidecar.scheduling import whole_graphs
from freeride_sidecar.scheduling.memory import Memory, size

# A running trainer reconnects to a new sidecar within a second.
_SILENCE_PATIENCE_NS = 15_000_000_000
_ATTACH_PATIENCE_NS = 3_000_000_000  # NVML may list a process before MPS does
_STARVED_ITERATIONS = 12
_BLAMEWORTHY_SHARE = 0.1  # of the time that the busiest task was granted
_OUTLIVING_NS = 10_000_000_000
_VACANCY_PATIENCE_NS, _PARKED_PATIENCE_NS = 120_000_000_000, 600_000_000_000
# A gate cannot refuse the code and the stacks that the driver loads for a task that has filled its quota.
_UNREFUSED_BYTES = 512 << 20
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
RECALLED_UNSEEN = Verdict(
    EvictionReason.MEMORY_PRESSURE, "the trainer needed its memory while the node's sidecar was away", AT_ONCE
)
# Those for which a task is parked instead, if it can be.
PARKING_REASONS = (
    EvictionReason.EXCLUSIVE,
    EvictionReason.OFFER_SHRANK,
    EvictionReason.MEMORY_PRESSURE,
    EvictionReason.TRAINER_ENDED,
)


def for_recall(wanted_bytes: int) -> Verdict:
    amount = f"{size(wanted_bytes)} more" if wanted_bytes else "more memory"
    return Verdict(
        EvictionReason.MEMORY_PRESSURE, f"the trainer needed {amount}, which parking did not free", AT_ONCE
    )


def for_failed_move(cause: Eviction | None, overdue: bool) -> Verdict:
    problem = "its memory did not move in time" if overdue else "the driver failed to move its memory"
    if cause is None:
        return Verdict(EvictionReason.SIDECAR_LOST, "its gate did not answer the node's new sidecar", AT_ONCE)
    return Verdict(cause.reason, f"{cause.message}, and {problem}", AT_ONCE)


def for_stranded(stranded_ns: int, parked: Eviction | None) -> Verdict | None:
    """For a parked task that the device no longer has room for. Another device may."""
    if parked is None or stranded_ns < _PARKED_PATIENCE_NS:
        return None
    return Verdict(
        EvictionReason.OFFER_SHRANK, f"it was parked for {stranded_ns / 60e9:.0f} minutes: {parked.message}"
    )


@dataclass(frozen=True)
class Absence:
    """The end of a side task's trainer, which may yet start again."""

    verdict: Verdict  # for a task that does not wait
    job: str
    since_ns: int
    shared: bool  # the task's MPS server ends with that trainer

    def is_outlived(self, now_ns: int) -> bool:
        return now_ns - self.since_ns < _OUTLIVING_NS and self.verdict is not TRAINER_REPLACED


def for_absence(absence: Absence, now_ns: int, can_wait: bool, job: str | None) -> Verdict | None:
    """Why a task must go, if it is not to stay parked. `job` has the device now."""
    if job is not None and job != absence.job:
        return TRAINER_REPLACED
    patience_ns = _VACANCY_PATIENCE_NS if job is None else _PARKED_PATIENCE_NS
    waits = can_wait and not absence.shared and now_ns - absence.since_ns < patience_ns
    return None if waits else absence.verdict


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
    unsplit: int = 0  # why a long graph runs whole


def for_conduct(task: Conduct) -> Verdict | None:
    """Why one side task must go at once, if it must."""
    if task.problem:
        return Verdict(EvictionReason.DEVICE_FAULT, task.problem, AT_ONCE)
    if task.trainer_ended_unseen:
        return ENDED_UNSEEN
    if task.overrun_ns > task.pause_timeout_ns:
        message = f"it kept working for over {task.pause_timeout_ns / 1e6:g} ms after its bubble"
        remedy = whole_graphs.explanation(task.unsplit) or "shorten its steps or kernels"
        return Verdict(EvictionReason.PAUSE_TIMEOUT, f"{message}; {remedy}", AT_ONCE)
    if task.unattached_ns > _ATTACH_PATIENCE_NS:
        message = "it opened the GPU without MPS, so no quota binds it; check the node's MPS daemon"
        return Verdict(EvictionReason.MPS_NOT_ATTACHED, message, AT_ONCE)
    if task.starved_iterations > _STARVED_ITERATIONS:
        piece = "kernel, graph or copy" if task.gate is Gate.LAUNCH else "step"
        message = f"one {piece} takes {task.need_ns / 1e6:.0f} ms, and the longest bubble is "
        message += f"{task.longest_bubble_ns / 1e6:.0f} ms; "
        message += whole_graphs.explanation(task.unsplit) or "split it, or use a smaller batch"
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
    enforced: bool = False  # its gates keep it within its quota
    parkable_bytes: int | None = None  # what parking would free; None if it cannot be parked


def for_memory(
    memory: Memory, harvest: Harvest, holdings: Sequence[Holding], observed: bool = False
) -> dict[str, Verdict]:
    """By owner, who must go though all that can be are parked: the lowest priority first, then the last."""
    found = {
        each.owner: Verdict(
            EvictionReason.QUOTA_EXCEEDED,
            f"it uses {size(each.used_bytes)} of a quota of {size(each.quota_bytes)}; raise gpuMemory",
            AT_ONCE,
        )
        for each in holdings
        if each.used_bytes > each.quota_bytes + _UNREFUSED_BYTES * each.enforced
    }
    # A quarter of the headroom is slack, so that a task given a whole offer survives the trainer's ripples.
    slack_bytes = harvest.headroom_bytes // 4
    free_bytes = memory.free_bytes
    short_bytes = harvest.headroom_bytes - slack_bytes - free_bytes
    short_bytes -= sum(
        each.used_bytes if each.owner in found else each.parkable_bytes or 0 for each in holdings
    )
    parkable = [each for each in holdings if each.owner not in found and each.parkable_bytes is not None]
    staying = [each for each in holdings if each.owner not in found and each.parkable_bytes is None]
    excess_bytes = sum(each.quota_bytes for each in staying if not each.leaving)
    excess_bytes += sum(map(_residue_bytes, parkable)) - memory.spare_bytes(harvest) - slack_bytes
    pressure = f"only {size(free_bytes)} was free, of a headroom of {size(harvest.headroom_bytes)}"

    staying.reverse()
    for each in sorted(staying, key=lambda each: (not each.leaving, each.priority)):
        if short_bytes > 0:
            found[each.owner] = Verdict(EvictionReason.MEMORY_PRESSURE, pressure, AT_ONCE)
        elif excess_bytes > 0 and not each.leaving:
            offer = size(memory.offer_bytes(harvest))
            message = f"its quota is {size(each.quota_bytes)}, and the device now offers {offer} in all"
            found[each.owner] = Verdict(EvictionReason.OFFER_SHRANK, message)
        short_bytes -= each.used_bytes
        excess_bytes -= 0 if each.leaving else each.quota_bytes
    # A parked task's context may have half of the headroom. An observer asks for it if it must.
    short_bytes -= harvest.headroom_bytes // 2
    parkable.reverse()
    for each in sorted(parkable, key=lambda each: each.priority):
        if short_bytes > 0 and not observed and _residue_bytes(each):
            found[each.owner] = Verdict(
                EvictionReason.MEMORY_PRESSURE, f"{pressure}, which parking could not restore", AT_ONCE
            )
            short_bytes -= _residue_bytes(each)
    return found


def _residue_bytes(holding: Holding) -> int:
    return max(holding.used_bytes - (holding.parkable_bytes or 0), 0)
