from freeride_sidecar.scheduling.predictor import Predictor

MS = 1_000_000


def taught(lengths_ms, iterations=20):
    predictor = Predictor()
    for _ in range(iterations):
        for key, length_ms in enumerate(lengths_ms):
            predictor.observe(key, length_ms * MS)
    return predictor


def test_nothing_is_expected_of_a_wait_seen_fewer_than_three_times():
    assert taught([50], iterations=2).expect(0) is None
    assert taught([50], iterations=3).expect(0) == 50 * MS


def test_it_expects_a_low_length_and_forgives_one_freak():
    predictor = Predictor()
    for length_ms in [900, 50, 55, 52, 58, 3, 54, 51, 57, 53, 56]:
        predictor.observe(0, length_ms * MS)
    assert predictor.expect(0) == 50 * MS


def test_a_new_wait_leaves_the_known_ones_as_they_were():
    predictor = taught([50, 30])
    predictor.observe(7, 900 * MS)
    assert predictor.expectations() == {0: 50 * MS, 1: 30 * MS}


def test_waits_that_keep_ending_early_make_it_learn_everything_again():
    predictor = taught([50, 30, 40, 60])
    for key in range(3):
        predictor.observe(key, 8 * MS)
    assert predictor.expectations() == {}


def test_deferred_waits_cannot_talk_their_own_length_up():
    predictor = taught([50])
    for _ in range(100):
        predictor.observe(0, predictor.expect(0) + 2 * MS, deferred=True)
    assert predictor.expect(0) == 50 * MS
