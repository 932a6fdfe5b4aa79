import os
import signal
import sys
import threading
from dataclasses import replace

from freeride.side_task import EVICTED_STATUS
from freeride_api.states import DeviceState, EvictionReason, SuspendMode
from freeride_sidecar.recovery import warden
from freeride_sidecar.recovery.heartbeat import Heartbeat
from freeride_sidecar.scheduling.arbiter import Tuning
from tests.sidecar import programs
from tests.sidecar.rig import HARVEST, MIB, numbers
from tests.waiting import until


def test_a_task_checkpoints_when_its_trainer_ends_and_resumes_with_nothing_lost_or_repeated(rig, tmp_path):
    environment = {"FREERIDE_CHECKPOINT_DIR": str(tmp_path / "checkpoints")}
    log = tmp_path / "counted"
    command = [sys.executable, "-c", programs.COUNTING, log, "400"]
    first = rig.side(command, environment=environment)
    until(lambda: len(numbers(log)) >= 20, "side work")
    rig.stop_trainer()
    assert first.await_eviction().reason is EvictionReason.TRAINER_ENDED
    assert first.child.process.wait() == EVICTED_STATUS
    assert first.snapshot().checkpointed_steps == len(numbers(log))

    rig.train()
    assert rig.side(command, environment=environment).await_eviction() is None
    assert [number for (number,) in numbers(log)] == list(range(400))
    assert log.with_suffix(".total").read_text() == str(sum(range(400)))


def test_a_task_that_is_left_no_more_time_after_its_exit_still_reports_its_last_checkpoint(rig, tmp_path):
    log, environment = tmp_path / "counted", {"FREERIDE_CHECKPOINT_DIR": str(tmp_path / "checkpoints")}
    side = rig.side([sys.executable, "-c", programs.COUNTING, log, "4000"], environment=environment)
    until(lambda: len(numbers(log)) >= 20, "side work")
    rig.node._tasks[side.owner] = leaving = replace(rig.node._tasks[side.owner], leaving=True)
    rig.node._assign()
    assert side.child.process.wait() == EVICTED_STATUS
    rig.node._tasks[side.owner] = replace(leaving, checkpoint_window_ns=0)
    rig.node._assign()
    assert side.await_eviction().reason is EvictionReason.DELETED
    assert (side.snapshot().checkpointed_steps, side.snapshot().message) == (len(numbers(log)), "")


def test_a_plain_program_gets_sigterm_and_time_to_use_it(rig):
    handler = "import signal, sys, time\nsignal.signal(15, lambda *_: (time.sleep(0.3), sys.exit(7)))\n"
    side = rig.side(handler + programs.PLAIN)
    side.await_lines(5)
    (last,) = rig.node.dismiss([side.owner])
    assert (side.child.status, last.eviction.reason) == (7, EvictionReason.DELETED)


def test_a_task_that_ignores_its_pause_is_evicted_and_training_goes_on(rig):
    source = "import freeride\nfor step in freeride.steps(range(99)):\n    while step == 8: pass"
    eviction = rig.side(source, suspend_mode=SuspendMode.GPU, pause_timeout_ns=200_000_000).await_eviction()
    assert eviction.reason is EvictionReason.PAUSE_TIMEOUT
    assert "200 ms" in eviction.message
    rig.await_iterations(2)


def test_a_step_that_fits_no_bubble_is_stopped_with_both_lengths(rig):
    source = (
        "import freeride, time\nfor _ in freeride.steps(range(99)): [time.sleep(0.005) for _ in range(60)]"
    )
    eviction = rig.side(source, suspend_mode=SuspendMode.GPU).await_eviction()
    assert eviction.reason is EvictionReason.CANNOT_FIT
    assert "longest bubble" in eviction.message


def test_a_growing_trainer_takes_its_memory_back_from_the_lowest_priority(rig):
    low = rig.side(programs.PLAIN, memory_bytes=400 * MIB)
    high = rig.side(programs.PLAIN, priority=1)
    rig.tell_trainer("held = b'x' * (350 << 20)")
    assert low.await_eviction().reason is EvictionReason.OFFER_SHRANK
    assert high.snapshot().eviction is None
    assert rig.snapshot().offered_bytes <= 640 * MIB


def test_exclusive_empties_the_device_first_and_offers_nothing_until_it_ends(rig, tmp_path):
    side = rig.side(programs.COUNTING, "99999", environment={"FREERIDE_CHECKPOINT_DIR": str(tmp_path / "c")})
    side.await_lines(5)
    rig.tell_trainer(
        "with freeride.exclusive(timeout=40):\n"
        "    (folder / 'inside').touch()\n"
        "    while (folder / 'inside').exists(): time.sleep(0.01)"
    )
    until((tmp_path / "inside").exists)
    seen = rig.snapshot()
    assert (seen.state, seen.offered_bytes, seen.tasks[0].ended) == (DeviceState.EXCLUSIVE, 0, True)
    assert seen.tasks[0].eviction.reason is EvictionReason.EXCLUSIVE
    assert seen.tasks[0].checkpointed_steps == len(side.lines())
    (tmp_path / "inside").unlink()
    rig.await_state(DeviceState.READY)


def test_switching_harvesting_off_evicts_and_goes_on_measuring(rig):
    side = rig.side(programs.STEPPING)
    side.await_lines(5)
    rig.node.retune(replace(HARVEST, enabled=False), Tuning())
    assert side.await_eviction().reason is EvictionReason.HARVEST_DISABLED
    rig.await_state(DeviceState.MEASURING)
    assert rig.snapshot().offered_bytes > 0


def test_a_dead_trainers_link_that_lingers_in_its_child_does_not_hinder_the_next_trainer(rig):
    side = rig.side(programs.PLAIN)
    rig.tell_trainer(
        "import os, subprocess\n"
        "link = freeride.signals.signals._connection._socket.fileno()\n"
        "holder = subprocess.Popen(['sleep', '100'], pass_fds=[link])\n"
        "(folder / 'holder').write_text(str(holder.pid)); (folder / 'do').unlink(); os._exit(0)"
    )
    assert side.await_eviction().reason is EvictionReason.TRAINER_ENDED
    rig.train()
    os.kill(int((rig.folder / "holder").read_text()), signal.SIGKILL)
    rig.await_iterations(8)
    rig.side(programs.PLAIN).await_lines(5)


def test_a_task_that_fails_by_itself_is_not_called_evicted(rig):
    side = rig.side("raise SystemExit(3)")
    assert side.await_eviction() is None
    rig.stop_trainer()
    assert (side.child.process.wait(), side.snapshot().eviction) == (3, None)


def test_a_warden_that_has_a_successor_leaves_without_evicting(rig):
    side = rig.side(programs.PLAIN)
    state, stopping = rig.node.machine.directory / "state", threading.Event()
    until((state / "wardens").exists)
    successor = Heartbeat(state)
    successor.listen()
    rig.node.sidecar.stop()
    stopping.set()
    assert not warden.watch(state, lambda pids: True, 60, stopping)
    assert side.child.status is None
    rig.node.retune(HARVEST, Tuning())
