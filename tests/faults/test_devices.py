"""NVML or MPS fails, on stand-ins."""

import signal

import pytest

from tests.faults import programs
from tests.waiting import until

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("fault", "words"), [("fails", "GPU is lost"), pytest.param("hangs", "not answered", marks=slow)]
)
def test_without_nvml_tasks_are_evicted_and_the_device_says_why_until_it_is_back(gpu, fault, words):
    side = gpu.start().side(programs.COUNTING)
    until(side.checkpointed_steps)
    with gpu.timing(f"NVML {fault}: tasks gone"):
        (gpu.gpu / fault).touch()
        side.await_quiet()
        side.await_end()
    status = gpu.await_state("Faulted")
    assert (words in status.message, status.offered_bytes) == (True, 0)
    gpu.trainer.await_iterations(3)
    with gpu.timing("NVML back: Ready"):
        (gpu.gpu / fault).unlink()
        gpu.await_state("Ready")
    assert side.await_verdict().reason == "DeviceFault"
    gpu.check_recovery()


@slow
def test_a_short_stall_of_nvml_only_pauses_harvesting(gpu):
    side = gpu.start().side(programs.COUNTING, suspend_mode="GPU").await_work()
    with gpu.timing("NVML hangs: tasks frozen"):
        (gpu.gpu / "hangs").touch()
        until(side.group.is_frozen)
    (gpu.gpu / "hangs").unlink()
    assert side.await_work().status.eviction is None
    gpu.check_recovery()


@slow
def test_while_mps_is_dead_no_task_starts_without_its_quota_and_none_is_blamed(gpu):
    earlier = gpu.start().side(programs.COUNTING)
    until(earlier.checkpointed_steps)
    gpu.mps.kill()
    gpu.mps.wait()
    later = gpu.side(programs.PLAIN).await_work(1)
    with gpu.timing("MPS dies: a task that starts without it is gone"):
        assert later.await_verdict().reason == earlier.await_verdict().reason == "DeviceFault"
    assert "MPS" in gpu.await_state("Faulted").message
    with gpu.timing("MPS back: Ready"):
        gpu.start_mps()
        gpu.await_state("Ready")
    gpu.check_recovery()


@slow
def test_a_task_that_cannot_attach_to_a_daemon_that_answers_is_evicted_alone(gpu):
    bystander = gpu.start().side(programs.COUNTING).await_work()
    elsewhere = gpu.folder / "elsewhere"
    (elsewhere / "clients").mkdir(parents=True)
    (elsewhere / "pid").write_text("self")
    side = gpu.side(programs.PLAIN, environment={"CUDA_MPS_PIPE_DIRECTORY": str(elsewhere)}).await_work(1)
    with gpu.timing("task does not attach to MPS: gone"):
        assert side.await_verdict().reason == "MpsNotAttached"
    assert bystander.alive
    gpu.check_recovery()


@slow
def test_an_mps_daemon_that_hangs_cannot_keep_a_task_from_giving_its_memory_back(gpu):
    grow = "if os.path.exists(log.name + '.grow'): allocate(1 << 30)"
    side = gpu.start().side(programs.counting(grow)).await_work(100)
    gpu.mps.send_signal(signal.SIGSTOP)
    with gpu.timing("MPS hangs: an evicted task is gone"):
        side.log.with_suffix(".log.grow").touch()
        assert side.await_verdict().reason == "QuotaExceeded"
    gpu.mps.send_signal(signal.SIGCONT)
    gpu.check_recovery()
