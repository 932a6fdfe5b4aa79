import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freeride.pages import Event
from freeride_api.states import Overhead
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.grants import Claim
from freeride_sidecar.scheduling.guard import Guard
from freeride_sidecar.scheduling.stage import Marker

MS = 1_000_000
ONE = [Claim("a")]


class Pipeline:
    def __init__(self, ranks=1, tuning=None):
        self.arbiter, self.now, self.iteration = Arbiter(tuning or Tuning(), math.inf), 0, 0
        self.ranks = range(ranks)
        for rank in self.ranks:
            self.arbiter.join(rank, 0)

    def mark(self, event, rank=0, key=0, **more):
        self.arbiter.mark(rank, Marker(event, self.now, self.iteration, key, "recv", **more))

    def iterate(self, waits_ms, claims=ONE, **more):
        """Returns each wait's grant, as its owner and length."""
        grants = []
        for key, wait_ms in enumerate(waits_ms):
            self.now += 10 * MS
            for rank in self.ranks:
                assert self.arbiter.decide(self.now, claims) is None
                self.mark(Event.OPEN, rank, key, **more)
            grant = self.arbiter.decide(self.now, claims)
            grants.append(grant and (grant.owner, (grant.deadline_ns - self.now) / MS))
            self.now += wait_ms * MS
            if grant and grant.deadline_ns < self.now:
                self.arbiter.decide(grant.deadline_ns, claims)
            for rank in self.ranks:
                self.mark(Event.CLOSE, rank, key)
                assert self.arbiter.decide(self.now, claims) is None
        for rank in self.ranks:
            self.mark(Event.END_ITERATION, rank)
        self.iteration += 1
        return grants

    def warm(self, waits_ms, **more):
        for _ in range(4):
            assert not any(self.iterate(waits_ms, **more))
        return self


@pytest.mark.parametrize("ranks", [1, 3])
def test_after_warm_up_each_bubble_is_granted_to_just_before_its_end_while_all_ranks_wait(ranks):
    assert Pipeline(ranks).warm([50, 0, 20]).iterate([50, 0, 20]) == [("a", 49.5), None, ("a", 19.5)]


def test_a_bubble_goes_to_a_task_that_fits_it():
    claims = [Claim("long", priority=1, need_ns=30 * MS), Claim("short")]
    assert Pipeline().warm([50, 20]).iterate([50, 20], claims) == [("long", 49.5), ("short", 19.5)]


def test_a_task_that_is_leaving_comes_first_and_even_in_a_withheld_iteration():
    pipeline = Pipeline(tuning=Tuning(withheld=lambda _: True)).warm([50])
    assert pipeline.iterate([50]) == [None]
    assert pipeline.iterate([50], [Claim("a", priority=9), Claim("b", leaving=True)]) == [("b", 49.5)]


def test_equals_share_by_time_and_a_newcomer_gets_no_arrears():
    pipeline, served = Pipeline().warm([90, 10]), Counter()
    for _ in range(50):
        pipeline.iterate([90, 10])
    for _ in range(40):
        for owner, length_ms in pipeline.iterate([90, 10], [Claim("a"), Claim("b")]):
            served[owner] += length_ms
    assert abs(served["a"] - served["b"]) <= 90


def test_a_ration_shortens_grants_and_what_it_cuts_is_accounted_for(monkeypatch):
    pipeline = Pipeline().warm([100])
    monkeypatch.setattr(Guard, "part", 0.6)
    assert pipeline.iterate([100]) == [("a", 59.5)]
    parts = {
        part: seconds for part, seconds in pipeline.arbiter.accounts.overhead_seconds().items() if seconds
    }
    assert parts == {Overhead.UNUSED: 0.0595, Overhead.RATION: 0.04, Overhead.MARGIN: 0.0005}


def test_only_deferrable_waits_are_deferred_and_a_grant_ends_with_the_deferral():
    assert Pipeline().warm([50]).arbiter.deferrals() == {}
    pipeline = Pipeline().warm([50, 2], deferrable=True)
    assert pipeline.arbiter.deferrals() == {0: 47.5 * MS, 1: 0}
    assert pipeline.iterate([50], deferred_ns=40 * MS) == [("a", 40)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(Event), st.integers(0, 1), st.integers(0, 1), st.integers(0, 60))))
def test_whatever_the_markers_there_is_no_grant_unless_every_rank_waits(markers):
    pipeline, waiting = Pipeline(2).warm([50, 50]), set()
    for event, rank, key, milliseconds in markers:
        pipeline.now += milliseconds * MS
        pipeline.mark(event, rank, key)
        waiting = {Event.OPEN: waiting | {rank}, Event.CLOSE: waiting - {rank}}.get(event, waiting)
        grant = pipeline.arbiter.decide(pipeline.now, [Claim("a"), Claim("b")])
        assert grant is None or (waiting == {0, 1} and grant.deadline_ns > pipeline.now)


def test_namespaces_of_equal_priority_share_equally_however_many_tasks_each_has():
    pipeline, served = Pipeline().warm([90, 10]), Counter()
    claims = [Claim(f"many-{i}", namespace="many") for i in range(4)] + [Claim("one", namespace="one")]
    for _ in range(80):
        for owner, length_ms in pipeline.iterate([90, 10], [*claims, Claim("low", -1, namespace="low")]):
            served[owner] += length_ms
    assert served["one"] == pytest.approx(served.total() / 2, abs=90)
    assert [served[f"many-{i}"] for i in range(4)] == pytest.approx([served.total() / 8] * 4, abs=90)
