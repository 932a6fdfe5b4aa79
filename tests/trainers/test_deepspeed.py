import importlib.util

import pytest

from tests.trainers.harvesting import harvested
from tests.trainers.rig import Rig

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed; add the trainers extra"
)


@pytest.fixture(scope="module")
def rig():
    with Rig(2, environment=lambda _: {"FREERIDE_AUTO_ATTACH": "1"}) as rig:
        yield rig


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.slow
@pytest.mark.ci
def test_an_engine_is_harvested_with_its_trailing_bubble(rig, tied):
    with harvested(rig, "deepspeed", tied=tied) as job:
        job.run_until(job.has_trailing_bubble)


def test_an_engine_attaches_by_itself_and_may_vary_its_lengths_and_evaluate(rig):
    with harvested(rig, "deepspeed", by_itself=True, varying=True) as job:
        job.fill(evaluate=True)
        assert "eval-recv" in job.kinds()
