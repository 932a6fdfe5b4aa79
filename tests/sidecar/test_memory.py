from hypothesis import given, settings
from hypothesis import strategies as st

from freeride_api.states import EvictionReason
from freeride_sidecar.model import Harvest
from freeride_sidecar.scheduling.evictions import Holding, for_memory
from freeride_sidecar.scheduling.memory import Memory, MemoryTracker

GIB = 1 << 30


def reasons(memory, holdings):
    return {owner: eviction.reason for owner, eviction in for_memory(memory, Harvest(), holdings).items()}


def test_a_device_offers_its_total_less_the_larger_claim_of_the_trainer_less_the_headroom():
    memory = Memory(80 * GIB, trainer_peak_bytes=50 * GIB)
    assert memory.offer_bytes(Harvest()) == 28 * GIB
    assert memory.offer_bytes(Harvest(trainer_memory_bytes=60 * GIB)) == 18 * GIB
    assert memory.offer_bytes(Harvest(trainer_memory_bytes=99 * GIB)) == 0


def test_memory_that_the_driver_has_yet_to_take_back_is_neither_free_nor_the_trainers():
    tracker = MemoryTracker(80 * GIB)
    tracker.read(11 * GIB, 10 * GIB, 0, clear=True, exclusive=False)
    for now_ns, clear in ((1, False), (2, True)):
        tracker.read(71 * GIB, 10 * GIB, now_ns, clear=clear, exclusive=True)
        assert (tracker.given_back, tracker.memory.offer_bytes(Harvest())) == (False, 67 * GIB)
    tracker.read(51 * GIB, 50 * GIB, 3, clear=True, exclusive=True)
    assert (tracker.given_back, tracker.memory.trainer_peak_bytes) == (True, 10 * GIB)


def test_pressure_takes_the_newest_of_the_lowest_priority_and_no_more_than_it_must():
    holdings = [
        Holding(owner, priority, 4 * GIB, 4 * GIB)
        for owner, priority in (("old", 0), ("new", 0), ("high", 1))
    ]
    assert reasons(Memory(80 * GIB, 79 * GIB, 67 * GIB), holdings) == {"new": EvictionReason.MEMORY_PRESSURE}


def test_pressure_cuts_short_a_task_that_is_already_checkpointing():
    holdings = [
        Holding("staying", 0, 4 * GIB, 4 * GIB),
        Holding("leaving", 9, 4 * GIB, 4 * GIB, leaving=True),
    ]
    assert reasons(Memory(80 * GIB, 79 * GIB, 71 * GIB), holdings) == {
        "leaving": EvictionReason.MEMORY_PRESSURE
    }


@settings(derandomize=True, deadline=None)
@given(
    st.integers(0, 80),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 30), st.integers(0, 30)), max_size=6),
)
def test_the_quotas_that_remain_never_oversell_the_device(trainer, tasks):
    holdings = [
        Holding(str(i), priority, quota * GIB, used * GIB) for i, (priority, quota, used) in enumerate(tasks)
    ]
    memory = Memory(80 * GIB, trainer * GIB + sum(each.used_bytes for each in holdings), trainer * GIB)
    remaining = [each for each in holdings if each.owner not in reasons(memory, holdings)]
    assert sum(each.quota_bytes for each in remaining) <= memory.offer_bytes(Harvest())
    assert all(each.used_bytes <= each.quota_bytes for each in remaining)
