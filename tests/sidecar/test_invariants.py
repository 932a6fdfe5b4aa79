"""What holds on a device whatever happens there. The harvester is real, and time is the test's."""

import json
import math
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from freeride import pages
from freeride.pages import Event, GrantWord, ReportWord
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.harvest.training import Rank
from freeride_sidecar.ipc.signal_page import SignalPage
from freeride_sidecar.model import (
    Device,
    EvictionReason,
    Gate,
    GroupReading,
    Harvest,
    Reading,
    Task,
    Trainer,
    Usage,
)
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling.arbiter import Tuning
from freeride_sidecar.scheduling.evictions import Holding, for_memory
from freeride_sidecar.scheduling.memory import Memory
from freeride_sidecar.scheduling.predictor import MAX_WAITS, MIN_SAMPLES, Predictor
from tests.sidecar.strategies import WORDS

MS, GIB = 1_000_000, 1 << 30
GATES = (Gate.FREEZER, Gate.STEP, Gate.LAUNCH)
START_NS = 10_000 * MS
NO_PID = 1 << 23  # more than the kernel gives out
seeded = settings(derandomize=True, deadline=None)


class Group:
    def __init__(self, pid):
        self.address, self.members, self.frozen = f"cgroup:/nowhere/{pid}", frozenset([pid]), False

    def pids(self):
        return self.members

    def freeze(self):
        self.frozen = True

    def thaw(self):
        self.frozen = False

    def hold(self, pids):
        assert not pids, "it is a single process"

    def kill(self):
        self.members = frozenset()


class Gpu:
    """Two ranks, and a side task under each kind of gate."""

    queues_work = True

    def __init__(self, folder, budget):
        self.now_ns, self.waiting, self.sequences, self.iteration = START_NS, set(), [0, 0], 0
        self.granted = set()
        self.harvester = Harvester(Device(0, "gpu", "", 80 * GIB), self, Ledger(folder), Tuning())
        self.groups = {gate: Group(NO_PID + index) for index, gate in enumerate(GATES)}
        tasks = [Task(g, g, "gpu", GIB, self.groups[g]) for g in GATES]
        self.harvester.assign(
            Trainer("trainer", "job", ("gpu",), Harvest(max_slowdown=budget)), tasks, START_NS
        )
        self.signals, self.grants, self.reports = [], {}, {}
        for rank in range(2):
            descriptor = pages.create("test", pages.SIGNAL_BYTES)
            self.signals.append(pages.Page(descriptor, pages.SIGNAL_BYTES))
            self.harvester.join(rank, Rank(NO_PID - 1, (rank,), SignalPage(descriptor), False), START_NS)
            os.close(descriptor)
        for gate in GATES[1:]:
            gates = self.harvester.tasks[gate].suspension.gates
            grant, report = gates.connect(gate, gate, min(self.groups[gate].members))
            self.grants[gate], self.reports[gate] = pages.Page(grant, writable=False), pages.Page(report)
            self.reports[gate].words[ReportWord.NEED_NS] = MS
            os.close(grant), os.close(report)
        self.read()

    def release(self, pids):
        return True

    def close(self):
        for task in self.harvester.tasks.values():
            task.suspension.gates.close()

    def iterate(self, wait_ms):
        for event, milliseconds in ((Event.OPEN, 10), (Event.CLOSE, wait_ms), (Event.END_ITERATION, 0)):
            self.wait(milliseconds)
            self.mark(0, event)
            self.mark(1, event)
        self.iteration += 1

    def mark(self, rank, event, key=0):
        self.sequences[rank] += 1
        sequence, page = self.sequences[rank], self.signals[rank]
        offset = pages.RING_OFFSET + sequence * pages.MARKER.size
        pages.MARKER.pack_into(page.bytes, offset, sequence, event, 0, key, 0, self.iteration, 0, b"recv")
        page.words[pages.REACHED] = sequence
        if event is not Event.END_ITERATION:
            (self.waiting.add if event is Event.OPEN else self.waiting.discard)(rank)
        self.wait(0)

    def wait(self, milliseconds):
        self.now_ns += milliseconds * MS
        self.harvester.poll(self.now_ns)
        self.check()

    def scribble(self, gate, word, value):
        self.reports[gate].words[word] = value

    def read(self):
        groups = {gate: GroupReading(group.members, group.frozen) for gate, group in self.groups.items()}
        usage = Usage(GIB, {pid: 1 for group in groups.values() for pid in group.pids})
        nobody = frozenset()
        self.harvester.review(Reading("gpu", self.now_ns, nobody, nobody, groups, usage), self.now_ns)
        self.check()

    def check(self):
        """Going by what the tasks see: their grant pages, and for the one without a gate, the freezer."""
        allowed = [g for g, page in self.grants.items() if page.words[GrantWord.DEADLINE_NS] > self.now_ns]
        allowed += [] if self.groups[Gate.FREEZER].frozen else [Gate.FREEZER]
        assert len(allowed) <= 1
        assert not allowed or self.waiting == {0, 1}
        self.granted.update(allowed)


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
    for _ in range(4):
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
    assert len(predictor._histories) <= MAX_WAITS and len(predictor._seen) <= MAX_WAITS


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
