import heapq

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freeride_api.time_left import format_seconds, observe, seconds_left, sweep_seconds


def test_a_slow_start_is_forgotten_by_a_quarter_of_the_way():
    pace, done = None, 0
    for now in range(0, 150, 3):
        pace, done = observe(pace, now, done), done + (5 if now < 30 else 30)
    assert seconds_left(pace, total=4 * pace.done) == pytest.approx(3 * pace.done / 10, rel=0.05)


def test_a_count_that_falls_begins_anew():
    assert seconds_left(observe(observe(observe(None, 0, 0), 10, 0.5), 20, 0.1)) is None


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(1, 50)), min_size=1, max_size=5), st.integers(0, 60)
)
def test_a_sweep_ends_when_dealing_out_its_indexes_one_by_one_would(workers, queued):
    free = sorted(workers)
    for _ in range(queued):
        heapq.heapreplace(free, (sum(free[0]), free[0][1]))
    assert sweep_seconds(workers, queued) == max(free)[0]


def test_times_are_written_as_kubectl_writes_ages():
    assert [*map(format_seconds, (0, 59.2, 250, 3660, 183_600))] == ["0s", "1m", "4m10s", "1h1m", "2d3h"]
