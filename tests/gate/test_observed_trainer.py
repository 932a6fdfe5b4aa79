"""The real sidecar, observer and gate, on the stand-in driver. The trainer has no SDK and no iterations."""

import os
import signal
from dataclasses import replace
from itertools import pairwise

import pytest

from freeride.gate import OBSERVER_NAME
from freeride_api.states import DeviceState, EvictionReason, Overhead, Waits
from freeride_sidecar.model import Device
from freeride_sidecar.scheduling.arbiter import Tuning
from tests.gate import gpu
from tests.gate.test_on_the_sidecar import StandInGpu
from tests.sidecar.rig import HARVEST, MIB, open_rig, share_in_bubbles
from tests.waiting import until

ALL, TUNING = replace(HARVEST, waits=Waits.ALL), Tuning(warm_up_ns=200_000_000)
LOOP = "while True: launch(300)"
STALLS = """
import pathlib, random
draw, pause = random.Random(0), pathlib.Path(os.environ["GPU_LOG"]).with_name("pause")
while True:
    launch(100_000); cuda.cuCtxSynchronize()
    time.sleep(draw.uniform(0.02, 0.3))
    while pause.exists(): time.sleep(0.01)
"""


class ObservedGpu(StandInGpu):
    def devices(self):
        return [Device(0, "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f", "stand-in", 8192 * MIB)]


@pytest.fixture
def rig(tmp_path, libraries):
    with open_rig(tmp_path, ObservedGpu(), ALL) as rig:
        rig.node.retune(ALL, TUNING)
        (tmp_path / "trainer").mkdir()
        trained, log = tmp_path / "trainer" / "gpu-log", tmp_path / "gpu-log"
        environment = gpu.environment(libraries, trained) | {"LD_PRELOAD": str(libraries / OBSERVER_NAME)}
        rig.trainer, rig.pause = (
            rig.node.start_trainer(gpu.program(STALLS), environment),
            trained.with_name("pause"),
        )
        rig.work, rig.training = lambda: gpu.work_in(log), lambda: gpu.work_in(trained)
        rig.cuda = lambda statements: rig.side(
            gpu.program(statements), environment=gpu.environment(libraries, log)
        )
        rig.await_state(DeviceState.READY)
        yield rig


def await_steps(rig, count):
    wanted = len(rig.training()) + count
    until(lambda: len(rig.training()) >= wanted, "the trainer")


def test_its_stalls_are_harvested_and_status_describes_them(rig):
    side = rig.cuda(LOOP)
    until(rig.work)
    await_steps(rig, 12)
    seen, steps = rig.snapshot(), rig.training()
    stalls = [(one.end_ns, other.start_ns) for one, other in pairwise(steps)]
    assert share_in_bubbles([work.start_ns for work in rig.work()], stalls) > 0.9
    assert "no iterations to compare, so the budget binds its measured wake-up delays" in seen.message
    assert (seen.iterations, {bubble.kind for bubble in seen.bubbles}) == (0, {"idle"})
    assert (seen.trainer_peak_bytes, seen.offered_bytes > 0) == (100 * MIB, True)
    assert 0 < seen.harvested_seconds < seen.bubble_seconds < seen.training_seconds
    assert seen.bubble_share == pytest.approx(seen.bubble_seconds / seen.training_seconds)
    assert 0 < seen.time_increase < seen.slowdown
    assert side.snapshot().eviction is None


def test_a_task_that_sleeps_is_credited_with_no_work(rig):
    rig.cuda("launch(10); time.sleep(600)")
    seen = until(lambda: (seen := rig.snapshot()).overhead_seconds[Overhead.UNUSED] > 1 and seen)
    assert seen.harvested_seconds < 0.02 * seen.bubble_seconds


def test_in_an_endless_wait_a_dead_sidecar_leaves_the_task_idle(rig, monkeypatch):
    rig.pause.touch()
    side = rig.cuda(LOOP)
    until(lambda: side.snapshot().harvested_seconds > 0.5)
    harvester = rig.node.sidecar._harvesters[0]
    monkeypatch.setattr(harvester, "halt", lambda _: None)  # it dies without a word
    rig.node._warden.kill()
    rig.node.sidecar.stop()
    deadline_ns = harvester.tasks[side.owner].suspension.grant.deadline_ns
    rig.pause.unlink()
    await_steps(rig, 3)
    assert not side.child.group.is_frozen()
    assert rig.work()[-1].submitted_ns < deadline_ns + 50_000_000 < rig.training()[-1].start_ns


def test_it_is_heard_only_while_the_job_asks_for_all_waits(rig):
    rig.node._harvest = HARVEST
    rig.node._assign()
    assert rig.snapshot().state is DeviceState.NO_SIGNALS
    until(lambda: "only where harvest.waits is All" in rig.snapshot().message)


def test_when_the_trainer_ends_its_side_tasks_are_evicted(rig):
    side = rig.cuda(LOOP)
    until(rig.work)
    os.kill(rig.trainer.process.pid, signal.SIGKILL)
    assert side.await_eviction().reason is EvictionReason.TRAINER_ENDED
