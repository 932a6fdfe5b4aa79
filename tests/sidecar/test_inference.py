"""What a stage's own work says of its uneven waits."""

import math
import random
from operator import mul

import pytest

from freeride import pages
from freeride.pages import Event
from freeride_api.states import Gate
from freeride_sidecar.scheduling.inference import Inference
from freeride_sidecar.scheduling.linear_program import maximise
from tests.sidecar.simulated import Gpu

MS, WAIT = 1_000_000, 9


def solve(*arguments):
    steps = maximise(*arguments)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def test_the_linear_program_finds_the_best_corner():
    assert solve([3, 5], [[1, 0, 3], [0, 2, 2]], [4, 12, 18], 9) == pytest.approx([2, 6])
    # The weight that it takes first has to go again.
    assert solve([3, 2], [[4], [1]], [8], 9) == pytest.approx([0, 8])


@pytest.mark.parametrize("pivots", range(5))
def test_however_soon_it_stops_its_weights_are_within_the_limits(pivots):
    draw = random.Random(pivots).random
    for _ in range(20):
        columns, limits = [[draw() for _ in range(12)] for _ in range(6)], [draw() for _ in range(12)]
        weights = solve([draw() for _ in columns], columns, limits, pivots)
        assert sum(weight > 1e-9 for weight in weights) <= pivots
        for row, limit in zip(zip(*columns, strict=True), limits, strict=True):
            assert sum(map(mul, weights, row)) <= limit + 1e-9


def two_paths(first, second):
    """From the end of the second piece of work. The other stages are unlike this one."""
    return max(3.3 * first - second, 0.4 * first + 1.7 * second)


def iterate(inference, work_ms, wait_ms):
    """Returns what was inferred of the wait."""
    inference.begin_iteration()
    now_ns = 0
    for key, length_ms in enumerate(work_ms):
        now_ns += int(length_ms * MS)
        inference.add_work(key, now_ns, int(length_ms * MS))
    inferred = inference.infer(WAIT, now_ns)
    inference.observe(WAIT, now_ns, int(wait_ms * MS))
    while inference.study():
        pass
    return inferred


def teach(inference, wait_ms, iterations):
    draw = random.Random(iterations)
    for _ in range(iterations):
        work_ms = [draw.uniform(10, 80), draw.uniform(10, 80)]
        iterate(inference, work_ms, wait_ms(*work_ms) * draw.uniform(1, 1.02))
    return inference


@pytest.mark.parametrize("work_ms", [(70, 15), (15, 70), (40, 40)])
def test_it_finds_whichever_path_is_slowest(work_ms):
    inferred, wait_ms = iterate(teach(Inference(), two_paths, 60), work_ms, 0), two_paths(*work_ms)
    assert 0.9 * wait_ms < inferred.sure_ns / MS <= inferred.likely_ns / MS < 1.02 * wait_ms


def test_it_is_sure_of_next_to_nothing_where_the_work_says_nothing():
    draw, inference = random.Random(0).uniform, Inference()
    teach(inference, lambda *_: draw(0, 200), 40)
    waits_ms = [draw(0, 200) for _ in range(100)]
    inferred = [iterate(inference, (draw(10, 80), draw(10, 80)), wait_ms) for wait_ms in waits_ms]
    assert (
        sum(bool(each) and each.sure_ns > ms * MS for each, ms in zip(inferred, waits_ms, strict=True)) <= 1
    )


def test_one_wait_that_ends_early_is_heeded_at_once():
    inference = teach(Inference(), two_paths, 60)
    iterate(inference, (40, 40), 30)
    assert iterate(inference, (40, 40), 30).likely_ns <= 30 * MS


def test_a_trainers_first_iterations_are_soon_forgotten():
    inference = teach(teach(Inference(), lambda *_: 0, 8), two_paths, 36)
    assert iterate(inference, (40, 40), 92).sure_ns > 80 * MS


def test_work_that_is_missing_or_far_too_long_says_nothing():
    for work_ms in [(), (500, 500)]:
        assert iterate(teach(Inference(), two_paths, 30), work_ms, 0).likely_ns == 0


@pytest.mark.parametrize("lengths_ms", [[5], [0, 1, 1, 1], [1, 2, 10**7], [0, 1, 50, 10**5]])
def test_no_lengths_make_it_fail(lengths_ms):
    draw, inference = random.Random(0), Inference()
    for iteration in range(150):
        work_ms = draw.choices(lengths_ms, k=15 - iteration // 50)
        inferred = iterate(inference, work_ms, draw.choice([*lengths_ms, sum(work_ms)]))
        assert inferred is None or 0 <= inferred.sure_ns <= inferred.likely_ns


def test_a_hook_is_told_to_ask_and_is_answered_from_the_work_before_the_wait(tmp_path):
    gpu, draw = Gpu(tmp_path, math.inf, Gate.LAUNCH, ranks=1, polled=True), random.Random(0)
    words = gpu.signals[0].words

    def answer_ms(work_ms):
        advice_us = words[pages.DEFERRALS + WAIT] & pages.SEQUENCE_MASK
        gpu.read()
        gpu.wait(work_ms)
        gpu.mark(0, Event.OPEN, WAIT, advice_us)
        sequence, answer_us = divmod(words[pages.DEFERRAL_ANSWER], 1 << 32)
        answered = advice_us == pages.ASK_US and sequence == gpu.sequences[0]
        gpu.wait(3 * work_ms)
        gpu.mark(0, Event.CLOSE)
        gpu.mark(0, Event.END_ITERATION)
        gpu.iteration += 1
        return answer_us / 1000 if answered else None

    for _ in range(30):
        answer_ms(draw.randint(20, 80))
    assert [answer_ms(25), answer_ms(70)] == pytest.approx([75 - 2.5, 210 - 2.5], abs=0.1)
    gpu.close()
