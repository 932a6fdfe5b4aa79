"""The sidecar dies, stops, restarts, is upgraded or cannot write."""

import io
import os
import signal
import subprocess
import tarfile

import pytest

from freeride_sidecar.recovery.ledger import Ledger
from tests.faults import programs
from tests.faults.conftest import open_node
from tests.faults.node import HERE, MIB, Forge
from tests.first_release import FIRST_RELEASE
from tests.waiting import until

slow = pytest.mark.slow


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", FIRST_RELEASE, "sdk", "sidecar", "tests/faults"]
    try:
        archive = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("the first release is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def cases():
    for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
        for moment in ("in a bubble", "between bubbles"):
            quick = (number, moment) == (signal.SIGKILL, "in a bubble")
            yield pytest.param(number, moment, id=f"{number.name} {moment}", marks=() if quick else slow)


@pytest.mark.parametrize(("number", "moment"), list(cases()))
def test_while_the_sidecar_is_away_nothing_runs_and_then_every_task_goes_on(gpu, number, moment):
    gpu.start()
    ungated = gpu.side(programs.PLAIN, gated=False)
    sides = [ungated, gpu.side(programs.PLAIN), gpu.side(programs.COUNTING, suspend_mode="GPU")]
    for side in sides:
        side.await_work()
    gpu.signal_sidecar(number, ungated, frozen=moment == "between bubbles")
    with gpu.timing(f"sidecar gets {number.name}: all tasks frozen"):
        until(lambda: all(side.group.is_frozen() for side in sides), "the warden")
    gpu.trainer.await_iterations(3)
    for side in sides:
        side.await_quiet()

    with gpu.timing(f"sidecar back after {number.name}: harvesting"):
        gpu.sidecar.send_signal(signal.SIGCONT) if number == signal.SIGSTOP else gpu.start_sidecar()
        ungated.await_work(1)
    assert all(side.alive and side.status.eviction is None for side in sides)
    gpu.check_recovery()


@slow
def test_a_sidecar_that_is_stopped_while_it_asks_mps_about_a_task_blames_neither(gpu):
    known = gpu.start().side(programs.PLAIN, gated=False).await_work()
    gpu.mps.send_signal(signal.SIGSTOP)
    new = gpu.side(programs.PLAIN)
    until(lambda: new.status.memory_bytes, "the sidecar to see it on the GPU")
    gpu.sidecar.send_signal(signal.SIGSTOP)
    gpu.mps.send_signal(signal.SIGCONT)
    gpu.trainer.await_iterations(90)  # longer than the sidecar's patience with either
    gpu.sidecar.send_signal(signal.SIGCONT)
    for side in (known, new):
        side.await_work()
        assert side.status.eviction is None
    gpu.check_recovery()


@pytest.mark.parametrize(
    ("freezer", "frozen"),
    [
        ("signals", False),
        pytest.param("signals", True, marks=slow),
        pytest.param(1, True, marks=slow),
        pytest.param(2, False, marks=slow),
        pytest.param(2, True, marks=slow),
    ],
)
def test_a_sidecar_that_stays_dead_leaves_no_task_running_or_holding_memory(gpu, freezer, frozen):
    gpu.start(patience_seconds=3)
    side = gpu.side("allocate(200 << 20)\n" + programs.PLAIN, gated=False, freezer=freezer).await_work()
    saving = gpu.side(programs.COUNTING, freezer=freezer)
    until(lambda: side.status.memory_bytes == 200 * MIB and saving.checkpointed_steps())
    gpu.signal_sidecar(signal.SIGKILL, side, frozen=frozen)
    with gpu.timing("sidecar stays dead: tasks gone, with a patience of 3 s"):
        side.await_end()
        saving.await_end()
    assert str(side.child.process.pid) in (gpu.folder / "mps" / "terminated").read_text().split()
    gpu.trainer.await_iterations(3)
    gpu.start_sidecar()
    assert side.await_verdict().reason == saving.await_verdict().reason == "SidecarLost"
    gpu.check_recovery()


@slow
def test_a_sidecar_that_was_stopped_for_too_long_learns_what_the_warden_did(cpu):
    side = cpu.start(patience_seconds=3).side(programs.COUNTING)
    until(side.checkpointed_steps)
    cpu.signal_sidecar(signal.SIGSTOP, side, frozen=True)
    side.await_end()
    cpu.sidecar.send_signal(signal.SIGCONT)
    assert side.await_verdict().reason == "SidecarLost"
    cpu.check_recovery()


@pytest.mark.parametrize("warden", ["lives", pytest.param("is dead too", marks=slow)])
def test_no_task_outlives_a_trainer_that_ends_while_the_sidecar_is_away(gpu, warden):
    side = gpu.start().side(programs.COUNTING)
    until(side.checkpointed_steps)
    if warden != "lives":
        gpu.warden.kill()
    gpu.signal_sidecar(signal.SIGKILL, side, frozen=True)
    gpu.trainer.finish()
    if warden == "lives":
        with gpu.timing("trainer ends while the sidecar is dead: tasks gone"):
            side.await_end()
    gpu.start_sidecar()
    verdict = side.await_verdict()
    assert (verdict.reason, "sidecar was away" in verdict.message) == ("TrainerEnded", True)
    gpu.start_trainer()
    gpu.check_recovery()


@slow
def test_a_new_sidecar_ends_frozen_tasks_that_were_deleted_or_lost_their_device(cpu):
    cpu.start()
    deleted, stranded = (cpu.side(programs.PLAIN).await_work() for _ in range(2))
    cpu.signal_sidecar(signal.SIGKILL, deleted, frozen=True)
    cpu.forget(deleted)
    cpu.assignment["tasks"][stranded.owner]["device"] = "a core that is no longer configured"
    cpu.assign()
    cpu.start_sidecar()
    deleted.await_end()
    stranded.await_end()
    until(lambda: not Ledger(cpu.folder / "state").entries())
    cpu.check_recovery()


@slow
def test_a_new_sidecar_remembers_the_trainers_peak_and_offers_no_more_than_the_last(gpu):
    gpu.start()
    trainer, stranger = (gpu.gpu / "users" / str(pid) for pid in (gpu.trainer.pid, os.getpid()))
    stranger.write_text(str(512 * MIB))
    trainer.write_text(str(2048 * MIB))
    gpu.await_status(lambda status: status.offered_bytes == (4096 - 512 - 2048 - 128) * MIB)
    side = gpu.side(programs.COUNTING).await_work()
    trainer.write_text(str(1024 * MIB))
    gpu.signal_sidecar(signal.SIGKILL, side, frozen=True)
    gpu.start_sidecar()
    assert gpu.await_state("Ready").offered_bytes == (4096 - 512 - 2048 - 128) * MIB
    gpu.check_recovery()


@slow
def test_a_two_stage_torch_pipeline_is_unchanged_by_a_sidecar_that_is_killed_and_stopped(gpu):
    side = gpu.start(pipelined=True).side(programs.PLAIN, gated=False).await_work()
    gpu.signal_sidecar(signal.SIGKILL, side, frozen=False)
    gpu.trainer.await_iterations(5)
    gpu.start_sidecar()
    gpu.signal_sidecar(signal.SIGSTOP, side.await_work(), frozen=False)
    gpu.trainer.await_iterations(5)
    gpu.sidecar.send_signal(signal.SIGCONT)
    gpu.check_recovery()


@slow
def test_a_sidecar_that_keeps_crashing_loses_no_task(gpu):
    gpu.start()
    sides = [gpu.side(programs.COUNTING), gpu.side(programs.PLAIN, gated=False)]
    for _ in range(6):
        gpu.sidecar.kill()
        gpu.sidecar.wait()
        gpu.start_sidecar()
    assert all(side.alive for side in sides)
    gpu.check_recovery()
    assert sides[0].numbers() == list(range(len(sides[0].numbers())))


@slow
@pytest.mark.parametrize("direction", ["upgrade", "rollback"])
def test_one_release_takes_over_from_another_with_the_old_sdk_in_use(gpu, first_release, direction):
    before, after = (first_release, None) if direction == "upgrade" else (None, first_release)
    gpu.start_warden(600, before)
    gpu.start_sidecar(before)
    gpu.start_trainer()
    gpu.await_state("Ready")
    old_sdk = {"PYTHONPATH": str(first_release / "sdk")}
    sides = [
        gpu.side(programs.COUNTING, gated=False, environment=each).await_work() for each in (old_sdk, {})
    ]
    greedy = gpu.side("allocate(1 << 30)\n" + programs.PLAIN)
    assert greedy.await_verdict().reason == "QuotaExceeded"

    gpu.signal_sidecar(signal.SIGTERM, sides[0], frozen=False)
    with gpu.timing("sidecar upgraded or rolled back: harvesting"):
        gpu.start_sidecar(after)
        sides[0].await_work(1)
    assert greedy.await_verdict().reason == "QuotaExceeded"
    assert all(side.alive for side in sides)
    gpu.check_recovery()


@slow
def test_a_trainer_and_a_checkpoint_of_the_first_release_work_with_this_one(first_release, tmp_path):
    old_sdk = {"PYTHONPATH": str(first_release / "sdk")}
    forge = Forge(tmp_path, os.environ | old_sdk)
    with forge.process, open_node(forge) as node:
        side = node.start(pipelined=True).side(programs.COUNTING, environment=old_sdk).await_work()
        node.trainer.tell("(folder / 'sdk').write_text(freeride.__file__)")
        node.dismiss(side)
        assert side.await_verdict().reason == "Deleted"
        assert side.checkpointed_steps() >= 10
        node.check_recovery()
        assert (node.trainer.folder / "sdk").read_text().startswith(old_sdk["PYTHONPATH"])


@slow
def test_a_hook_that_is_newer_than_the_sidecar_trains_on_and_status_says_why_it_is_refused(cpu):
    cpu.start()
    reconnect = "freeride.wire.VERSION = {}; freeride.signals.signals.start()"
    cpu.trainer.tell(reconnect.format(2))
    cpu.await_status(lambda status: status.state == "NoSignals" and "upgrade" in status.message)
    cpu.trainer.await_iterations(3)
    cpu.trainer.tell(reconnect.format(1))
    cpu.check_recovery()


@pytest.mark.parametrize(
    "socket", ["missing", pytest.param("stale", marks=slow), pytest.param("silent", marks=slow)]
)
def test_a_trainer_that_starts_without_a_sidecar_finds_the_one_that_comes(cpu, socket):
    if socket != "missing":
        cpu.start_sidecar()
        cpu.sidecar.send_signal(signal.SIGSTOP if socket == "silent" else signal.SIGKILL)
    cpu.start_trainer()
    cpu.trainer.await_iterations(5)
    if socket != "missing":
        cpu.sidecar.kill()
        cpu.sidecar.wait()
    with cpu.timing("socket missing, stale or silent, then a sidecar starts: Ready"):
        cpu.start_sidecar()
        cpu.await_state("Ready")
    cpu.check_recovery()


@slow
def test_a_socket_that_is_deleted_under_a_live_sidecar_comes_back(cpu):
    cpu.start()
    os.unlink(cpu.folder / "socket")
    with cpu.timing("socket deleted: back"):
        until((cpu.folder / "socket").exists, "the socket", 20)
    cpu.check_recovery()


@slow
def test_exclusive_waits_for_a_sidecar_that_is_restarting(gpu):
    side = gpu.start().side(programs.COUNTING).await_work()
    gpu.signal_sidecar(signal.SIGKILL, side, frozen=True)
    gpu.trainer.await_iterations(2)
    gpu.trainer.tell(
        "from freeride_sidecar.host.processes import describe\n"
        "with freeride.exclusive(timeout=60):\n"
        f"    (folder / ('crowded' if describe({side.child.process.pid}) else 'alone')).touch()"
    )
    gpu.start_sidecar()
    assert side.await_verdict().reason == "Exclusive"
    gpu.check_recovery()
    assert (gpu.trainer.folder / "alone").exists()


@slow
def test_with_its_disk_full_the_sidecar_keeps_the_tasks_that_the_warden_knows_and_takes_no_more(cpu, disk):
    (cpu.folder / "state").symlink_to(disk.folder)
    known = cpu.start().side(programs.COUNTING).await_work()
    disk.fill()
    with cpu.timing("sidecar's disk full: a new task is evicted"):
        verdict = cpu.side(programs.PLAIN).await_verdict()
    assert (verdict.reason, "No space left" in verdict.message) == ("DeviceFault", True)
    known.await_work()
    disk.empty()
    cpu.side(programs.PLAIN).await_work()
    cpu.check_recovery()


@pytest.mark.parametrize("sidecar", ["there", "away", pytest.param("back", marks=slow)])
def test_a_task_that_dies_while_frozen_leaves_no_frozen_cgroup_for_runc_to_refuse(cpu, sidecar):
    cpu.start()
    side = cpu.side(programs.PLAIN, freezer=2).await_work()
    with cpu.trainer.computing():
        until(side.group.is_frozen)
        for process in {"there": [], "away": [cpu.sidecar], "back": [cpu.warden, cpu.sidecar]}[sidecar]:
            process.kill()
            process.wait()
        side.child.process.kill()
        side.await_end()
        if sidecar == "back":
            cpu.start_sidecar()
        until(lambda: not side.group.is_frozen(), "the empty cgroup to be thawed", 20)
