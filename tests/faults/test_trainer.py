"""The trainer dies, restarts or changes."""

import signal

import pytest

from freeride.side_task import EVICTED_STATUS
from tests.faults import programs
from tests.waiting import until

slow = pytest.mark.slow


@pytest.mark.slow
@pytest.mark.ci
def test_when_the_trainer_dies_in_a_bubble_its_tasks_checkpoint_and_go_on_beside_the_next(gpu):
    gpu.start()
    side = gpu.side(programs.COUNTING, environment={"FREERIDE_CHECKPOINT_INTERVAL": "600"}).await_work()
    plain = gpu.side(programs.PLAIN, gated=False).await_work()
    gpu.trainer.tell("in_bubble = lambda: os.kill(os.getpid(), 9)")
    until(lambda: not gpu.trainer.alive)
    with gpu.timing("trainer dies in a bubble: tasks checkpointed and gone"):
        assert side.await_verdict().reason == plain.await_verdict().reason == "TrainerEnded"
    assert side.child.process.wait() == EVICTED_STATUS
    assert side.checkpointed_steps() == side.status.checkpointed_steps == len(side.numbers())
    with gpu.timing("trainer starts again: Ready"):
        gpu.start_trainer()
        gpu.await_state("Ready")
    gpu.check_recovery()


@slow
def test_a_task_that_will_not_leave_holds_up_neither_anothers_checkpoint_nor_the_next_trainer(gpu):
    stubborn = "signal.signal(signal.SIGTERM, lambda *_: None)\n" + programs.PLAIN
    side = gpu.start().side(stubborn, checkpoint_window_ns=600 * 10**9).await_work()
    slow_save = programs.counting(in_save="[work(number) for _ in range(1000)]")
    saving = gpu.side(slow_save, environment={"FREERIDE_CHECKPOINT_INTERVAL": "600"}).await_work()
    gpu.trainer.group.kill()
    assert saving.await_verdict().reason == "TrainerEnded"
    assert saving.checkpointed_steps() and side.alive
    gpu.start_trainer()
    with gpu.timing("trainer restarts within a task's window: task gone"):
        assert side.await_verdict().reason == "TrainerEnded"
    gpu.check_recovery()


@slow
def test_a_trainer_that_hangs_in_a_bubble_has_its_tasks_paused(gpu):
    side = gpu.start().side(programs.PLAIN, gated=False).await_work()
    gpu.trainer.tell(
        f"def in_bubble(): os.kill(os.getpid(), {signal.SIGSTOP:d}); globals().update(in_bubble=int)"
    )
    until(gpu.trainer.group.is_frozen)
    side.await_quiet()
    gpu.trainer.group.thaw()
    gpu.check_recovery()


@slow
@pytest.mark.parametrize("waits", [[0.03, 0.06], [0.016]], ids=["more waits", "shorter waits"])
def test_a_new_schedule_is_learned_and_harvested(gpu, waits):
    side = gpu.start().side(programs.COUNTING).await_work()
    gpu.trainer.tell(f"waits = {waits}")
    with gpu.timing("trainer changes its schedule: harvesting"):
        gpu.trainer.await_iterations(1)
        side.await_work(1)

    def learned(status):
        seconds = [bubble["seconds"] for bubble in status.bubbles]
        return len(seconds) == len(waits) and all(
            w <= s < w + 0.02 for w, s in zip(waits, seconds, strict=True)
        )

    gpu.await_status(learned, "the new bubbles")
    assert side.alive
    gpu.check_recovery()


@slow
def test_workers_forked_inside_exclusive_do_not_keep_the_device_empty(cpu):
    side = cpu.start().side(programs.COUNTING).await_work()
    cpu.trainer.tell("with freeride.exclusive(60):\n    if not os.fork(): time.sleep(600); os._exit(0)")
    assert side.await_verdict().reason == "Exclusive"
    cpu.check_recovery()
