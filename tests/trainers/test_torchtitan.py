import importlib.util

import pytest

from tests.trainers.harvesting import harvested
from tests.trainers.rig import Rig

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("torchtitan"), reason="needs torchtitan: see tests/gpu/test_pipelines.py"
    ),
]


@pytest.mark.parametrize("ranks", [2, 4], ids=["alone", "with FSDP"])
def test_torchtitans_pipeline_attaches_by_itself_and_is_harvested_with_its_trailing_bubble(ranks):
    with (
        Rig(ranks, environment=lambda _: {"FREERIDE_AUTO_ATTACH": "1"}) as rig,
        harvested(rig, "torchtitan", by_itself=True) as job,
    ):
        job.run_until(job.has_trailing_bubble)
        assert {"recv", "collective"} <= job.kinds()
