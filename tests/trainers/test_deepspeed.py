import importlib.util

import pytest

from tests.trainers.harvesting import FORWARD_SECONDS, harvested
from tests.trainers.rig import Rig

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed; add the trainers extra"
)


@pytest.fixture(scope="module")
def rig():
    with Rig(2, environment=lambda _: {"FREERIDE_AUTO_ATTACH": "1"}) as rig:
        yield rig


@pytest.mark.parametrize("tied", [False, True])
def test_an_engine_is_harvested_with_its_trailing_bubble(rig, tied):
    def has_trailing_bubble():
        # It lasts for the first stage's last backward pass, which takes two forward passes' time.
        lengths = [each.end_ns - each.start_ns for each in job.device.bubbles() if each.name == "collective"]
        return sum(length > FORWARD_SECONDS * 1e9 for length in lengths) >= len(job.runs) / 2

    with harvested(rig, "deepspeed", tied=tied) as job:
        job.run_until(has_trailing_bubble)


def test_an_engine_attaches_by_itself_and_may_vary_its_lengths_and_evaluate(rig):
    with harvested(rig, "deepspeed", by_itself=True, varying=True) as job:
        job.fill(evaluate=True)
        assert "eval-recv" in job.kinds()
