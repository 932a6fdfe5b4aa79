import importlib.util

import pytest

from tests.trainers.harvesting import Job, harvested
from tests.trainers.rig import Rig

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("megatron"), reason="Megatron-Core is not installed; add the trainers extra"
)


@pytest.fixture(scope="module")
def rig():
    with Rig(2) as rig:
        yield rig


@pytest.mark.parametrize(
    "options",
    [{}, {"varying": True}, {"chunks": 2}, {"chunks": 2, "overlap": True}],
    ids=["1F1B", "varying lengths", "interleaved", "overlapped"],
)
@pytest.mark.slow
@pytest.mark.ci
def test_megatrons_schedules_are_harvested_in_training_and_evaluation(rig, options):
    with harvested(rig, "megatron", **options) as job:
        job.run_until(lambda: {"recv", "collective"} <= job.kinds())
        job.fill(evaluate=True)
        assert "eval-recv" in job.kinds()


@pytest.mark.slow
@pytest.mark.ci
def test_megatron_attaches_by_itself():
    with Rig(2, environment=lambda _: {"FREERIDE_AUTO_ATTACH": "1"}) as rig:
        rig.build("megatron", 0)
        job = Job(rig)
        job.run_until(lambda: all(device.snapshot().iterations for device in rig.devices))
        assert [device.snapshot().stages for device in rig.devices] == [(0,), (1,)]
