"""Which of a device's side tasks have their memory on it, and which are parked on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from freeride_api.states import EvictionReason
from freeride_sidecar.model import Eviction, Harvest
from freeride_sidecar.scheduling.lulls import Outlook, move_ns
from freeride_sidecar.scheduling.memory import Memory, size

TURN_NS = 30_000_000_000
_MOVES_A_TURN = 40
_PINNING_IN_MOVES = 17
TAKES_TURNS = Eviction(
    EvictionReason.OFFER_SHRANK, "the device has no room for it beside its other side tasks"
)


@dataclass(frozen=True)
class Candidate:
    """A side task that can be parked."""

    owner: str
    priority: int
    quota_bytes: int
    movable_bytes: int  # wherever they are
    resident_bytes: int  # those of them that may still be on the device
    residue_bytes: int  # what stays there when it is parked
    parked: Eviction | None = None  # why, if it has been told to park
    new: bool = False  # it has yet to be given a place
    age_ns: int = 0  # since it was last told to move
    leaving: bool = False
    hold: Eviction | None = None  # why it must be parked, whatever the memory
    unpinned_bytes: int = 0  # of the movable, for which the host's memory is not ready yet

    @property
    def here(self) -> bool:
        return self.parked is None and not self.new


@dataclass(frozen=True)
class Terms:
    """What a device can give to the tasks that can be parked."""

    memory: Memory
    harvest: Harvest
    promised_bytes: int = 0  # the quotas of the others
    outlook: Outlook | None = None  # only where an observer can call a loan in
    may_lend: bool = False  # the trainer waits, and the budget is not in debt
    ready: bool = True
    moving: bool = False  # a move has ended since the reading, or has yet to


def plan(terms: Terms, candidates: Sequence[Candidate]) -> dict[str, Eviction | None]:
    """By owner: why it is to be parked, or None if it is to be on the device."""
    ranked = sorted(candidates, key=_rank)
    places = _by_quota(terms, ranked)
    # A quarter of the headroom is slack, so that a task given a whole offer survives the trainer's ripples.
    headroom_bytes, free_bytes = terms.harvest.headroom_bytes, terms.memory.free_bytes
    short_bytes = headroom_bytes * 3 // 4 - free_bytes
    short_bytes -= sum(each.resident_bytes for each in ranked if places[each.owner])
    for each in reversed(ranked):
        if short_bytes > 0 and each.here and each.resident_bytes and not places[each.owner]:
            message = f"only {size(free_bytes)} was free, of a headroom of {size(headroom_bytes)}"
            places[each.owner] = Eviction(EvictionReason.MEMORY_PRESSURE, message)
            short_bytes -= each.resident_bytes
    # One comes at a time, and only once the others have gone.
    blocked = terms.moving or any(each.here and places[each.owner] for each in ranked)
    for each in ranked:
        if each.parked and not places[each.owner]:
            fits = each.movable_bytes <= max(free_bytes - headroom_bytes * 7 // 8, 0)
            comes = fits and not blocked and (terms.ready or each.leaving)
            places[each.owner], blocked = None if comes else each.parked, blocked or comes
        elif (
            each.new
            and not places[each.owner]
            and any(other.here and places[other.owner] for other in ranked)
        ):
            places[each.owner] = TAKES_TURNS
    return places


def _rank(each: Candidate) -> tuple[bool, int, int, int]:
    """Among equals, one that has had its turn gives way to the one that has waited longest."""
    had_turn = each.age_ns > max(TURN_NS, _MOVES_A_TURN * move_ns(each.movable_bytes))
    stage = 1 if not each.here else 2 if had_turn else 0
    return not each.leaving, -each.priority, stage, each.age_ns if stage == 2 else -each.age_ns


def _by_quota(terms: Terms, ranked: Sequence[Candidate]) -> dict[str, Eviction | None]:
    memory, harvest = terms.memory, terms.harvest
    taken_bytes = terms.promised_bytes + sum(each.residue_bytes for each in ranked)
    places: dict[str, Eviction | None] = {}
    for each in ranked:
        fits = _test_of_room(terms, each)
        more_bytes = each.quota_bytes - each.residue_bytes
        if each.hold is None and (each.leaving or fits(taken_bytes + more_bytes)):
            places[each.owner], taken_bytes = None, taken_bytes + more_bytes
        elif each.hold or fits(each.quota_bytes):
            places[each.owner] = each.hold or TAKES_TURNS
        else:
            offer = size(memory.offer_bytes(harvest))
            message = (
                f"its quota is {size(each.quota_bytes)}, and at the trainer's peak the device offers {offer}"
            )
            places[each.owner] = Eviction(EvictionReason.OFFER_SHRANK, message)
    return places


def _test_of_room(terms: Terms, each: Candidate) -> Callable[[int], bool]:
    """Whether the device has so much for its side tasks, as far as this one may borrow."""
    memory, harvest, outlook = terms.memory, terms.harvest, terms.outlook
    size_bytes = each.movable_bytes or each.quota_bytes
    borrows = outlook is not None and (
        outlook.lets_keep(size_bytes + _PINNING_IN_MOVES * each.unpinned_bytes)
        if each.here
        else terms.may_lend and outlook.lets_borrow(size_bytes, harvest.max_slowdown)
    )
    room_bytes = memory.spare_bytes(harvest, memory.trainer_bytes if borrows else None)
    room_bytes += harvest.headroom_bytes // (8 if each.parked else 4)
    return lambda wanted_bytes: wanted_bytes <= room_bytes


def lendable_bytes(memory: Memory, harvest: Harvest, outlook: Outlook) -> int:
    """The largest quota that the trainer's lulls have room and time for."""
    offers = outlook.lendable(harvest.max_slowdown)
    return max((memory.offer_bytes(harvest, held, most) for held, most in offers), default=0)
