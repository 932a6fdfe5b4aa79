import pytest
import torch

from freeride_api.states import DeviceState
from tests.trainers.harvesting import harvested
from tests.trainers.rig import Rig
from tests.trainers.torch_pipeline import V_SHAPED
from tests.waiting import until

SCHEDULES = {
    "GPipe": [(0,), (1,)],
    "1F1B": [(0,), (1,)],
    "Interleaved1F1B": [(0, 2), (1, 3)],
    "LoopedBFS": [(0, 2), (1, 3)],
    "InterleavedZeroBubble": [(0, 2), (1, 3)],
    "ZBVZeroBubble": [(0, 3), (1, 2)],
    "DualPipeV": [(0, 3), (1, 2)],
}


@pytest.fixture(scope="module")
def rig():
    with Rig(2) as rig:
        yield rig


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.slow
@pytest.mark.ci
def test_every_schedule_is_harvested_in_training_and_evaluation(rig, schedule):
    if schedule in V_SHAPED and torch.__version__ < "2.12":
        pytest.skip("this torch has a rank of a V-shaped schedule send to itself, which gloo cannot do")
    with harvested(rig, "torch", schedule=schedule) as job:
        assert [device.snapshot().stages for device in rig.devices] == SCHEDULES[schedule]
        if schedule not in V_SHAPED:  # on those, torch's own eval() raises
            job.fill(evaluate=True)
            assert job.kinds() & {"eval-recv", "eval-p2p"}
            job.fill()


def test_the_trailing_bubble_is_found_in_the_collective_after_the_step(rig):
    with harvested(rig, "torch", schedule="1F1B", micro_batches=2) as job:
        job.run_until(lambda: {"recv", "collective"} <= job.kinds())


@pytest.mark.slow
def test_deferred_receives_change_no_loss():
    with (
        Rig(2, environment=lambda _: {"TEST_DEFERS": "1"}) as rig,
        harvested(rig, "torch", schedule="1F1B") as job,
    ):
        job.run_until(lambda: sum(rank["deferred"] for _, ranks in job.runs for rank in ranks) >= 10)


def test_accumulated_steps_are_one_iteration(rig):
    with harvested(rig, "torch", schedule="1F1B", micro_batches=2, steps=3) as job:
        assert len(job.runs) - 3 <= job.device.snapshot().iterations < len(job.runs)


def test_what_cannot_be_hooked_is_reported_in_status_and_trains_on(rig):
    rig.build("torch", 0, schedule="GPipe")
    rig.ask("attach_something_else")
    for device in rig.devices:
        until(lambda device=device: device.snapshot().state is DeviceState.UNSUPPORTED)
        assert "cannot hook Pipeline" in device.snapshot().message
    assert rig.ask("run", iterations=1)[1]["losses"][0]
