import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freeride.pages import Event
from freeride_sidecar.scheduling.arbiter import Arbiter, Claim, Tuning
from freeride_sidecar.scheduling.guard import REST_LENGTH, REST_PERIOD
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


def test_a_grant_expires_by_itself_and_is_not_renewed_in_a_wait_that_goes_on():
    pipeline = Pipeline().warm([50])
    pipeline.mark(Event.OPEN)
    grant = pipeline.arbiter.decide(pipeline.now, ONE)
    assert pipeline.arbiter.decide(grant.deadline_ns - 1, ONE) == grant
    assert pipeline.arbiter.decide(grant.deadline_ns, ONE) is None
    assert pipeline.arbiter.decide(grant.deadline_ns + 99 * MS, ONE) is None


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


@pytest.mark.parametrize("ration", [0.8, 0.5, 0.1])
def test_a_ration_shortens_grants_and_then_skips_bubbles(ration):
    pipeline, grants = Pipeline().warm([100]), []
    pipeline.arbiter.guard.budget = 0.01
    for _ in range(1000):
        pipeline.arbiter.guard.ration = ration
        grants += [grant[1] for grant in pipeline.iterate([100]) if grant]
    assert sum(grants) / 100_000 == pytest.approx(ration, rel=0.07)
    assert sum(grants) / 100_000 == pytest.approx(ration * (1 - REST_LENGTH / REST_PERIOD), abs=0.02)
    assert min(grants) >= 49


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
