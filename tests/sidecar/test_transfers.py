"""Deferrals in a seeded simulation of four stages under torch's 1F1B, each with a real arbiter.

A message arrives a transfer time after both of its ends have posted it, as a large one does under NCCL.
"""

import math
import random
import statistics
from collections import defaultdict

import pytest

from freeride.deferral import ASK_NS, Deferral
from freeride.pages import Event
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.grants import Claim
from freeride_sidecar.scheduling.guard import MIN_RATION
from freeride_sidecar.scheduling.stage import Marker
from freeride_sidecar.scheduling.transfers import Transfers
from tests.figures import keep

MS, MIB = 1_000_000, 1 << 20
STAGES = MICRO_BATCHES = 4
POSTING_NS = MS // 2  # for a host that has slept
ADVISED_FROM = 8


def steps(stage):
    """Each wait's sends and receives, and the forward passes' worth of work that follows it."""
    ahead = min(STAGES - stage, MICRO_BATCHES)
    order = [("forward", index) for index in range(ahead)]
    for index in range(MICRO_BATCHES):
        order += [("backward", index)] + [("forward", ahead + index)] * (ahead + index < MICRO_BATCHES)
    made = None
    for kind, index in order:
        direction = 1 if kind == "forward" else -1
        receives = [(kind, index, stage)] * (0 <= stage - direction < STAGES)
        sends = [made] if made else []
        if sends and sends[0][0] == kind:  # not to the peer that it awaits, so on its own
            yield sends, [], 0
            sends = []
        yield sends, receives, 1 if kind == "forward" else 2
        made = (kind, index, stage + direction) if 0 <= stage + direction < STAGES else None
    yield [made] if made else [], [], 0


class Pipeline:
    def __init__(
        self,
        transfer_ms,
        *,
        defers=True,
        size_bytes=64 * MIB,
        jitter=0.01,
        spread=0,
        forward_ms=40,
        budget=math.inf,
    ):
        self.forward_ns = forward_ms * MS
        self.transfer_ns, self.size_bytes = int(transfer_ms * MS), size_bytes
        self.spread = spread  # the deviation of what is added to a transfer, as a part of it
        self.arbiters = [Arbiter(Tuning(), budget) for _ in range(STAGES)]
        for arbiter in self.arbiters:
            arbiter.join(0, 0)
        self.deferrals = defaultdict(Deferral)
        self.defers, self.jitter, self.random = defers, jitter, random.Random(1)
        self.iteration = self.now_ns = self.slept_ns = self.idle_ns = 0

    def run(self, iterations):
        """Returns the mean length of an iteration."""
        self.slept_ns = self.idle_ns = 0
        return statistics.mean(self.iterate() for _ in range(iterations))

    def iterate(self, pause=None):
        """`pause` is a stage, the place of one of its waits, and how long it stops just before that."""
        began_ns, self.posted = self.now_ns, defaultdict(dict)
        works = [[1 + self.random.gauss(0, self.jitter) for _ in steps(stage)] for stage in range(STAGES)]
        running = [self.stage(stage, works[stage], pause) for stage in range(STAGES)]
        while running:
            running = [stage for stage in running if next(stage, False)]
        self.iteration += 1
        return self.now_ns - began_ns

    def stage(self, stage, works, pause):
        now_ns = self.now_ns
        for place, (sends, receives, work) in enumerate(steps(stage)):
            if pause and pause[:2] == (stage, place):
                now_ns += pause[2]
            if receives:
                messages = sends + receives
                now_ns = yield from self.wait(stage, place, now_ns, messages, 2, self.transfer(messages))
            else:
                for message in sends:
                    self.posted[message][stage] = now_ns
            now_ns += int(work * self.forward_ns * works[place])
        self.now_ns = yield from self.wait(stage, 99, now_ns, ["norm"], STAGES, 0)
        self.arbiters[stage].mark(0, Marker(Event.END_ITERATION, self.now_ns, self.iteration))

    def transfer(self, messages):
        """The same for both ends, and for two pipelines that are compared. Varying ones share a link."""
        if not self.spread:
            return self.transfer_ns
        draws = (random.Random(f"{self.iteration} {each}").gauss(0, self.spread) for each in messages)
        return int(self.transfer_ns * sum(1 + abs(draw) for draw in draws))

    def wait(self, stage, key, began_ns, messages, ends, transfer_ns):
        arbiter, post_ns = self.arbiters[stage], began_ns
        has_task = self.defers and self.iteration >= ADVISED_FROM
        advised_ns = arbiter.deferrals().get(key, 0) if has_task and arbiter.harvests(self.iteration) else 0
        asks = advised_ns == ASK_NS
        deferral, marked_ns = self.deferrals[stage, key], 0
        if advised_ns and not asks:
            # The host writes the marker long before the GPU gets there, and so knows of no lateness.
            marked_ns = deferral.length_ns(self.iteration, 0, advised_ns)
            post_ns = deferral.begin(self.iteration, began_ns, advised_ns)
        cut_ns = marked_ns - (post_ns - began_ns)
        opened = (Event.OPEN, began_ns, self.iteration, key, "recv", True, marked_ns)
        arbiter.mark(0, Marker(*opened, size_bytes=self.size_bytes if transfer_ns else 4, asks=asks))
        if has_task and arbiter.guard.budget < math.inf:
            arbiter.decide(began_ns, [Claim("side")])
        if asks:
            post_ns += arbiter.ranks.first_stage.wait.deferred_ns
        for message in messages:
            self.posted[message][stage] = post_ns + POSTING_NS * bool(advised_ns)
        while any(len(self.posted[message]) < ends for message in messages):
            yield True
        ready_ns = max(at_ns for message in messages for at_ns in self.posted[message].values())
        arbiter.mark(0, Marker(Event.CLOSE, ready_ns + transfer_ns, self.iteration, deferred_ns=cut_ns))
        self.slept_ns += post_ns - began_ns
        self.idle_ns += ready_ns - began_ns
        return ready_ns + transfer_ns


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def compare(deferring, plain, iterations):
    """How much longer the iterations are, and how much of the time until a peer is ready was slept."""
    return deferring.run(iterations) / plain.run(iterations) - 1, deferring.slept_ns / plain.idle_ns


@pytest.mark.parametrize(
    ("transfer_ms", "size_mib"), [slow(0.1, 1), slow(0.2, 64), slow(5, 256), slow(10, 64), slow(25, 64)]
)
def test_a_transfer_costs_next_to_nothing_while_it_is_learned_and_nothing_then(transfer_ms, size_mib):
    pipelines = [Pipeline(transfer_ms, size_bytes=size_mib * MIB, defers=defers) for defers in (True, False)]
    (first, _), (then, slept) = compare(*pipelines, 200), compare(*pipelines, 100)
    figures = {"longer_at_first": first, "longer_then": then, "deferred": slept}
    keep("simulated-transfers", **{f"{transfer_ms} ms": figures})
    assert first < 0.004
    assert then < 0.0005
    assert slept > (0.8 if transfer_ms < 1 else 0.65)


def test_varying_transfers_that_outlast_the_passes_cost_no_more():
    pipelines = [Pipeline(22, spread=0.15, forward_ms=8, defers=defers) for defers in (True, False)]
    (first, _), (then, slept) = compare(*pipelines, 50), compare(*pipelines, 100)
    print(f"22 ms, varying: {first:.2%} longer for 50 iterations, then {then:.2%}; {slept:.0%} slept")
    assert first < 0.005
    assert then < 0.002
    assert slept > 0.25


def test_the_guard_rations_deferrals_that_make_no_allowance_and_then_gives_up_their_task(monkeypatch):
    monkeypatch.setattr(Transfers, "lead_ns", lambda _self, _key, least_ns: least_ns)
    plain, unguarded, guarded = (
        Pipeline(22, spread=0.15, forward_ms=8, defers=defers, budget=budget)
        for defers, budget in [(False, math.inf), (True, math.inf), (True, 0.01)]
    )
    lengths = [(each.run(100), each.run(300)) for each in (plain, unguarded, guarded)]
    unbounded, bounded = ([b / a - 1 for a, b in zip(lengths[0], each, strict=True)] for each in lengths[1:])
    print(f"for 100 iterations, and then: {unbounded} without the guard, {bounded} with it")
    assert unbounded[1] > 0.1
    assert bounded[1] < 1.2 * MIN_RATION * unbounded[1]
    assert all(arbiter.guard.exhausted for arbiter in guarded.arbiters)


@pytest.mark.parametrize("size_bytes", [0, slow(64 * MIB)], ids=["of unknown size", "of known size"])
def test_a_link_that_slows_is_noticed(size_bytes):
    pipelines = [Pipeline(0.5, size_bytes=size_bytes, defers=defers) for defers in (True, False)]
    compare(*pipelines, 50)
    for pipeline in pipelines:
        pipeline.transfer_ns = 25 * MS
    compare(*pipelines, 120)
    increase, slept = compare(*pipelines, 50)
    assert increase < 0.005
    assert slept > 0.6


def test_an_uneven_peer_is_not_taken_for_a_long_transfer():
    pipeline = Pipeline(0.1, size_bytes=0, jitter=0.2)
    pipeline.run(200)
    transfers = [arbiter.ranks.first_stage.transfers for arbiter in pipeline.arbiters]
    assert not any(each.transfer_ns(key) for each in transfers for key in range(100))


@pytest.mark.parametrize("stage", [slow(0), slow(1), slow(2), 3])
def test_deferrals_add_nothing_to_a_pause_of_the_trainers_own(stage):
    deferring, plain = (Pipeline(0.1, size_bytes=MIB, defers=defers, jitter=0) for defers in (True, False))
    for place, _ in enumerate(steps(stage)):
        compare(deferring, plain, 22)
        lengths_ns = [each.iterate((stage, place, 160 * MS)) + each.iterate() for each in (deferring, plain)]
        assert lengths_ns[0] - lengths_ns[1] < 5 * POSTING_NS, place
