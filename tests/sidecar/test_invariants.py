"""What holds on a device whatever happens there. The harvester is real, and time is the test's."""

import json
import math
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freeride.pages import Event, GrantWord, ReportWord
from freeride_api.states import EvictionReason, Gate
from freeride_sidecar.ipc.gates import Gates
from freeride_sidecar.model import Harvest
from freeride_sidecar.scheduling.evictions import UNASSIGNED, Holding, for_memory
from freeride_sidecar.scheduling.memory import Memory
from freeride_sidecar.scheduling.predictor import MAX_WAITS, MIN_SAMPLES, Predictor
from tests.sidecar.simulated import GATES, GIB, MS, START_NS, Gpu
from tests.sidecar.strategies import WORDS
from tests.waiting import until

seeded = settings(derandomize=True, deadline=None)


def happenings(name, *arguments):
    return st.tuples(st.just(name), *arguments)


HAPPENINGS = st.one_of(
    happenings("iterate", st.integers(0, 60)),
    happenings("mark", st.integers(0, 1), st.sampled_from(Event), st.integers(0, 1)),
    happenings("wait", st.integers(0, 60)),
    happenings("scribble", st.sampled_from(GATES[1:]), st.sampled_from(ReportWord), WORDS),
    happenings("read"),
)


@settings(seeded, max_examples=60)
@given(st.lists(HAPPENINGS, min_size=10, max_size=60), st.sampled_from([0.01, math.inf]))
def test_whatever_trainer_and_gates_write_one_task_at_most_may_run_and_only_in_a_bubble(happened, budget):
    with tempfile.TemporaryDirectory() as folder:
        gpu = Gpu(Path(folder), budget)
        for _ in range(16):
            gpu.iterate(40)
        assert gpu.granted == set(GATES)
        for name, *arguments in happened:
            getattr(gpu, name)(*arguments)
        seen = gpu.harvester.snapshot()
        assert 0 <= seen.harvested_seconds <= (gpu.now_ns - START_NS) / 1e9
        assert all(0 <= task.steps < 1 << 63 for task in seen.tasks)  # the API server's integers
        json.dumps([asdict(task) for task in seen.tasks], allow_nan=False)
        gpu.close()


def test_on_a_gpu_a_grant_ends_well_before_its_bubble_is_seen_to(tmp_path):
    gpu, deadlines_ns = Gpu(tmp_path, math.inf), set()
    for number in range(16):
        gpu.wait(10), gpu.mark(0, Event.OPEN), gpu.mark(1, Event.OPEN)
        deadlines_ns.add(max(gpu.grants[Gate.LAUNCH].words[GrantWord.DEADLINE_NS] - gpu.now_ns, 0))
        gpu.wait(40)
        for event in (Event.CLOSE, Event.END_ITERATION):
            gpu.mark(0, event), gpu.mark(1, event)
        gpu.iteration = number + 1
    assert deadlines_ns == {0, 38.5 * MS}
    gpu.close()


def test_a_bubble_is_awaited_only_when_it_is_about_to_open_and_alike_in_rests(tmp_path):
    gpu, harvests = Gpu(tmp_path, 0.01), set()
    for _ in range(16):
        gpu.iterate(40)
    for _ in range(16):
        harvests.add(gpu.harvester.arbiter.harvests(gpu.iteration))
        awaited = [gpu.wait(milliseconds) or gpu.harvester.awaits_bubble for milliseconds in (5, 2, 3)]
        for event, milliseconds in ((Event.OPEN, 40), (Event.CLOSE, 0), (Event.END_ITERATION, 0)):
            gpu.mark(0, event), gpu.mark(1, event), gpu.wait(milliseconds)
            awaited.append(gpu.harvester.awaits_bubble)
        gpu.iteration += 1
        assert awaited == [False, True, True, False, False, False]
    assert harvests == {True, False}
    gpu.wait(30)  # the trainer has paused
    assert not gpu.harvester.awaits_bubble
    gpu.close()


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 200), st.booleans()), min_size=20, max_size=60))
def test_a_wait_is_never_expected_to_outlast_its_last_length_nor_most_of_its_recent_ones(waits):
    predictor, seen = Predictor(), {key: [] for key in range(3)}
    for key, length_ms, deferred in waits:
        predictor.observe(key, length_ms * MS, deferred)
        seen[key].append(length_ms * MS)
        for each, expected_ns in predictor.expectations().items():
            assert len(seen[each]) >= MIN_SAMPLES
            assert min(seen[each]) <= expected_ns <= seen[each][-1]
            assert sum(length_ns < expected_ns for length_ns in seen[each][-MIN_SAMPLES:]) <= 1


def test_a_trainer_whose_waits_never_repeat_cannot_fill_the_predictor():
    predictor = Predictor()
    for key in range(3 * MAX_WAITS):
        predictor.observe(key, MS)
    assert len(predictor._histories) <= MAX_WAITS


AMOUNTS = st.integers(0, 40 * GIB) | st.integers(0, 40).map(lambda gibibytes: gibibytes * GIB)


@seeded
@given(
    st.tuples(AMOUNTS, AMOUNTS, AMOUNTS, st.integers(0, 4 * GIB), st.integers(0, 4 * GIB)),
    st.lists(st.tuples(st.integers(0, 2), AMOUNTS, AMOUNTS, st.booleans()), max_size=6),
)
def test_memory_is_never_oversold_and_what_is_taken_at_once_restores_the_headroom(amounts, tasks):
    in_use, above, reserved, other, headroom = amounts
    holdings = [Holding(str(index), *task) for index, task in enumerate(tasks)]
    used = in_use + other + sum(each.used_bytes for each in holdings)
    memory = Memory(80 * GIB, used, in_use + above, other)
    harvest = Harvest(trainer_memory_bytes=reserved, headroom_bytes=headroom)
    kept = max(reserved, in_use + above) + other
    assert memory.offer_bytes(harvest) <= max(80 * GIB - kept - headroom, 0)

    found, least_free = for_memory(memory, harvest, holdings), headroom - headroom // 4
    staying = [each for each in holdings if each.owner not in found and not each.leaving]
    assert sum(each.quota_bytes for each in staying) <= max(80 * GIB - kept - least_free, 0)
    assert all(each.used_bytes <= each.quota_bytes for each in holdings if each.owner not in found)
    at_once = {owner for owner, each in found.items() if each.reason is not EvictionReason.OFFER_SHRANK}
    freed = sum(each.used_bytes for each in holdings if each.owner in at_once)
    assert 80 * GIB - used + freed >= least_free or len(at_once) == len(holdings)


def test_every_moment_of_a_bubble_is_accounted_for_once(tmp_path):
    gpu = Gpu(tmp_path, 0.01)
    for _ in range(50):
        gpu.iterate(40)
        gpu.read()
    seen = gpu.harvester.snapshot()
    assert (seen.bubble_seconds, seen.bubble_share, seen.iteration_seconds) == pytest.approx((2, 0.8, 0.05))
    assert seen.harvested_seconds == pytest.approx(sum(task.harvested_seconds for task in seen.tasks))
    assert 0 < seen.harvested_seconds == pytest.approx(2 - sum(seen.unharvested_seconds.values()))
    gpu.close()


def test_tasks_of_one_priority_are_granted_the_same_time_to_within_a_bubble(tmp_path):
    gpu = Gpu(tmp_path, math.inf)
    for _ in range(100):
        gpu.iterate(40)
        gpu.read()
    granted_ns = [task.suspension.granted_ns for task in gpu.harvester.tasks.values()]
    assert min(granted_ns) > 20 * 40 * MS
    assert max(granted_ns) - min(granted_ns) <= 40 * MS
    gpu.close()


@pytest.mark.parametrize("costly", GATES)
def test_when_the_guard_gives_up_it_blames_the_task_that_ran_and_none_that_waited(tmp_path, costly):
    gpu = Gpu(tmp_path, 0.01, first=costly)

    def evicted():
        return {owner: task.eviction.reason for owner, task in gpu.harvester.tasks.items() if task.eviction}

    while not evicted() and gpu.iteration < 1000:
        gpu.iterate(40, busy_ms=15 if gpu.harvester.arbiter.harvests(gpu.iteration) else 10)
        gpu.read()
    assert gpu.granted == {costly}
    assert evicted() == {costly: EvictionReason.CANNOT_FIT}
    gpu.close()


def test_the_thread_that_kills_a_task_never_touches_the_gates_that_the_loop_changes(tmp_path, monkeypatch):
    gpu, readers, asked = Gpu(tmp_path, math.inf), set(), threading.Event()

    def spy(gates, name):
        readers.add(threading.current_thread())
        return object.__getattribute__(gates, name)

    monkeypatch.setattr(Gates, "__getattribute__", spy, raising=False)
    gpu.release = lambda _: asked.set()  # MPS refuses, so the kill depends on whether the gate has drained
    gpu.harvester.evict(Gate.LAUNCH, UNASSIGNED, gpu.now_ns)
    until(lambda: not gpu.groups[Gate.LAUNCH].pids())
    assert asked.is_set()
    assert readers == {threading.current_thread()}
    gpu.close()
