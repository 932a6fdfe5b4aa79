"""Side tasks' memory, with the real gate, observer, sidecar and warden on the stand-in driver."""

import os
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from freeride import wire
from freeride.pages import AccountWord, Place
from freeride_api.states import DeviceState, EvictionReason, SuspendMode
from freeride_sidecar.harvest import parking as moves
from freeride_sidecar.harvest import room
from freeride_sidecar.model import Assignment, Trainer, Usage
from freeride_sidecar.scheduling import evictions, parking
from tests.gate.shared_gpu import CONTEXT, QUOTA, TOTAL, TUNING, open_machine, program
from tests.sidecar.rig import MIB
from tests.waiting import until

OUT_OF_MEMORY = 2
ALONE = TOTAL - CONTEXT - 2  # what is free for the trainer without side tasks
BESIDE_A_CONTEXT = ALONE - CONTEXT - 160
FILL = "start(), (data := allocate(200 * MIB)), stir((data[0], 8 * MIB), 7), digest((data[0], 8 * MIB))"
CHECK = "digest((data[0], 8 * MIB))"
SPARSE = {"GPU_SPARSE": "1"}
EVERY_KIND = """[
    allocate(100), allocate(100), allocate(70_000), allocate(5 * MIB + 8), allocate(40 * MIB),
    (made("cuMemAllocPitch_v2", byref(c_uint64()), 1000, 100, 4), 102_400),
    (made("cuMemAllocAsync", 3 * MIB, 0), 3 * MIB),
    (made("cuMemAllocFromPoolAsync", 4096,
        made("cuMemPoolCreate", (ctypes.c_int * 22)(1, 0, 1, 0)), 0), 4096),
    mapped([create(2 * MIB) for _ in range(3)], 2 * MIB),
]""".replace("\n", "")


def in_ci(test):
    return pytest.mark.slow(pytest.mark.ci(test))


@pytest.fixture
def machine(tmp_path, libraries, monkeypatch):
    monkeypatch.setattr(room, "RECALL_HOLD_NS", 50_000_000)
    with open_machine(tmp_path, libraries) as machine:
        machine.train()
        yield machine


def filled(machine, **settings):
    side = machine.side(FILL, **{**settings, "environment": SPARSE | settings.get("environment", {})})
    side.digest = side.answer()[-1]
    until(lambda: side.snapshot().memory_bytes == (CONTEXT + 200) * MIB)
    return side


def exclude(machine):
    """Enters `freeride.exclusive()`'s block, without waiting for the answer."""
    hello = {"version": 1, "role": wire.EXCLUSIVE, "timeout_seconds": 120}
    machine.trainer(f"(link := greet({wire.encode(hello)})) and None")


def have_alone(machine):
    exclude(machine)
    assert b'"ok": true' in machine.trainer("link.recv(100)")


def share_again(machine):
    machine.trainer("link.close()")


def test_memory_of_every_kind_returns_to_its_addresses_with_its_contents(machine):
    work = f"(blocks := {EVERY_KIND}), [stir(each, salt) for salt in range(3) for each in blocks]"
    alone = subprocess.check_output(
        program(f"start(), {work}; [stir(each, 9) for each in blocks]; print(digest(*blocks))"),
        env=machine.environment(gated=False),
    )
    side = machine.side(f"start(), {work}")
    side("(spare := create(2 * MIB))")
    side("(shown := mapped([create(2 * MIB)], 2 * MIB)), stir(shown, 1), allow(shown, 1)")
    shown = side("digest(shown)")
    for _ in range(2):
        have_alone(machine)
        assert machine.held_by(side) == CONTEXT
        assert side.snapshot().parked.reason is EvictionReason.EXCLUSIVE
        assert side.snapshot().parked_bytes > 50 * MIB
        share_again(machine)
        until(lambda: side.snapshot().parked is None)
    assert side("[stir(each, 9) for each in blocks] and digest(*blocks)") == int(alone)
    assert side("digest(shown), stir(mapped([spare], 2 * MIB), 1)") == (shown, None)
    assert (side.snapshot().parks, side.snapshot().eviction) == (2, None)


def test_a_trainer_gets_all_but_the_contexts_by_parking_and_the_rest_by_a_kill(machine):
    side, trainer = filled(machine), machine.trainer
    assert trainer("free_and_total()") == trainer("by_nvml()") == (ALONE, TOTAL)
    assert trainer(f"try_to_allocate({TOTAL} * MIB)") == OUT_OF_MEMORY
    assert side.snapshot().parks == 0
    trainer(f"(big := allocate({BESIDE_A_CONTEXT} * MIB))")
    assert machine.await_parked(side).reason in (EvictionReason.MEMORY_PRESSURE, EvictionReason.OFFER_SHRANK)
    assert trainer("free_and_total()") == (ALONE - BESIDE_A_CONTEXT, TOTAL)
    seen = machine.snapshot()
    assert (seen.recalls, seen.offered_bytes, seen.trainer_peak_bytes > BESIDE_A_CONTEXT * MIB) == (
        1,
        0,
        True,
    )
    assert 0 < seen.recall_seconds <= seen.wake_up_delay_seconds
    trainer("free(big)")
    assert side(CHECK) == side.digest
    trainer(f"allocate({ALONE} * MIB)")
    assert "which parking did not free" in side.await_eviction().message


def test_the_quota_is_the_gpu_that_all_of_a_tasks_processes_see_and_can_be_raised(machine):
    side, left = machine.side("by_nvml()"), QUOTA - CONTEXT
    assert side.answer() == (QUOTA, QUOTA)
    side("start()")
    assert side("free_and_total()") == side("by_nvml()") == (left, QUOTA)
    assert side("made('cuDeviceTotalMem_v2', 0)") == QUOTA * MIB
    assert side(f"try_to_allocate({left + 2} * MIB), try_to_allocate({left} * MIB)") == (OUT_OF_MEMORY, 0)
    assert side.snapshot().quota_ceiling_bytes == machine.snapshot().offered_bytes
    machine.edit(side, memory_bytes=2 * QUOTA * MIB)
    other = machine.puppet()
    side(f"__import__('subprocess').Popen({other.command}).pid")
    assert other("start() or free_and_total()") == (QUOTA - CONTEXT, 2 * QUOTA)
    assert side("try_to_allocate(300 * MIB)") == 0
    assert other("try_to_allocate(14 * MIB), try_to_allocate(12 * MIB)") == (OUT_OF_MEMORY, 0)
    until(lambda: "has 512Mi of the host's memory" in side.snapshot().cannot_park)
    assert side.snapshot().eviction is None


@in_ci
def test_what_a_sibling_has_freed_on_a_stream_or_by_ending_can_be_had(machine):
    side, other, left = machine.side(quota=2 * QUOTA), machine.puppet(), 2 * QUOTA - CONTEXT
    assert side("free_and_total()") == (left, 2 * QUOTA)
    side(f"(child := __import__('subprocess').Popen({other.command})).pid")
    other("start(), call('cuMemFreeAsync', made('cuMemAllocAsync', 500 * MIB, 0), 0)")
    until(lambda: side("free_and_total()")[0] == left - CONTEXT, "the sibling to give its block back")
    assert side(f"child.kill(), child.wait(), try_to_allocate({left} * MIB)")[-1] == 0


@in_ci
@pytest.mark.parametrize("host_bytes", [0, QUOTA * MIB])
def test_allocations_of_odd_sizes_end_at_the_quota(machine, host_bytes):
    side = machine.side(host_bytes=host_bytes)
    assert side("len([*iter(lambda: try_to_allocate(2 * MIB + 1), 2)])") == (QUOTA - CONTEXT) // 4
    assert (machine.held_by(side), side.snapshot().eviction) == (QUOTA, None)


@in_ci
def test_a_task_that_is_never_parked_has_the_drivers_memory_and_a_quota_all_the_same(machine):
    side = machine.side(host_bytes=0)
    assert side("result('cuIpcGetMemHandle', (c_uint64 * 8)(), (data := allocate(300 * MIB))[0])") == 0
    assert side("try_to_allocate(14 * MIB), result('cuMemAllocAsync', byref(c_uint64()), 14 * MIB, 0)") == (
        2,
        2,
    )
    assert side("free(data), try_to_allocate(14 * MIB)") == (None, 0)
    have_alone(machine)
    assert side.await_eviction().message == "the trainer has asked for the whole device"


@in_ci
def test_blocks_look_as_the_drivers_do_and_freed_ones_are_used_again(machine):
    side = machine.side("start(), (small := [allocate(600) for _ in range(3000)])")
    assert machine.held_by(side) == CONTEXT + 4
    assert side("len({each[0] for each in small})") == 3000
    extent = (
        "call('cuMemGetAddressRange_v2', byref(a := c_uint64()), byref(b := c_uint64()), small[5][0] + 9)"
    )
    assert side(f"{extent} or (a.value, b.value) == small[5]")
    assert side("result('cuMemFree_v2', small[0][0] + 8), [free(each) for each in small] and 0") == (1, 0)
    assert machine.held_by(side) == CONTEXT + 2
    side("(first := made('cuMemAllocAsync', 200 * MIB, 0))")
    side("stir((first, 64), 1, 20_000), call('cuMemFreeAsync', first, 0)")
    assert side("made('cuMemAllocAsync', 190 * MIB, 0) == first, call('cuMemFreeAsync', first, 0)")[0]
    side(
        "made('cuMemAllocAsync', 200 * MIB, 7)"
    )  # another stream's, for which the quota has no room beside it
    assert machine.held_by(side) == CONTEXT + 202
    assert side("call('cuMemPoolGetAttribute', 1, 7, byref(a)) or a.value") == 200 * MIB
    side("(late := allocate(4 * MIB)), stir(late, 1, 20_000), free(late)")  # which must wait for the kernel


@in_ci
def test_a_contexts_end_frees_its_memory_and_the_next_can_be_parked(machine):
    side = filled(machine)
    side("call('cuDevicePrimaryCtxReset_v2', 0)")
    assert machine.held_by(side) == CONTEXT
    side.digest = side(FILL)[-1]
    have_alone(machine)
    share_again(machine)
    assert (side(CHECK), side.snapshot().parks) == (side.digest, 1)


@in_ci
@pytest.mark.parametrize(
    "waiting",
    [
        "allocate(MIB)",
        "made('cuPointerGetAttribute', 3, data[0]) == data[0] or 1 / 0",
        "made('cuTensorMapEncodeTiled', 0, 0, data[0], *range(7), 77) == 77 or 1 / 0",
    ],
)
def test_calls_about_memory_wait_while_it_is_parked(machine, waiting):
    side = filled(machine, suspend_mode=SuspendMode.GPU)
    have_alone(machine)
    side.tell(waiting)
    time.sleep(0.1)  # nothing shows that a call is still waiting
    assert (side.has_answered(), machine.held_by(side)) == (False, CONTEXT)
    share_again(machine)
    assert side.answer()


@in_ci
def test_a_task_is_parked_in_the_middle_of_a_capture_without_breaking_it(machine):
    side = filled(machine)
    side("call('cuStreamBeginCapture_v2', 5, 0)")
    have_alone(machine)
    share_again(machine)
    assert side(f"result('cuStreamEndCapture', 5, byref(c_uint64())), {CHECK}") == (0, side.digest)


@in_ci
@pytest.mark.parametrize(
    ("statement", "settings", "why"),
    [
        ("made('cuMemAllocManaged', MIB, 1)", {}, "it has managed memory"),
        ("made('cuMemExportToShareableHandle', create(2 * MIB), 1, 0)", {}, "it has exported memory"),
        ("allocate(MIB)", {"environment": {"GPU_WITHOUT_VMM": "1"}}, "not virtual"),
        ("allocate(MIB)", {"environment": {"GPU_PINS_NOTHING": "1"}}, "the host is short of memory"),
        ("__import__('resource').setrlimit(9, (1 << 40,) * 2), allocate(MIB)", {}, "a ulimit binds"),
        ("allocate(99 * MIB)", {"host_bytes": 32 * MIB}, "it holds 100Mi, and has 32Mi of the host's"),
        ("allocate(MIB)", {"gated": False}, "without the launch gate"),
        ("made('cuModuleLoadData', 1500 * MIB)", {"quota": 2048}, "1.7Gi of its memory is the driver's own"),
    ],
)
def test_what_cannot_be_parked_is_evicted_for_the_trainer_and_says_why(machine, statement, settings, why):
    side = machine.side(f"start(), {statement}", **settings)
    until(lambda: why in side.snapshot().cannot_park)
    machine.trainer(f"allocate({ALONE - 100} * MIB)")
    eviction = side.await_eviction()
    assert eviction.reason in (EvictionReason.MEMORY_PRESSURE, EvictionReason.OFFER_SHRANK)
    assert why in eviction.message and why in side.snapshot().cannot_park


@in_ci
def test_processes_of_a_task_can_still_share_memory(machine):
    side, other = (
        machine.side("start(), allocate(999), (data := allocate(999)), stir(data, 3)"),
        machine.puppet(),
    )
    handle = side("call('cuIpcGetMemHandle', handle := (c_uint64 * 8)(), data[0]) or list(handle)")
    machine.edit(side, memory_bytes=2 * QUOTA * MIB)
    side(f"__import__('subprocess').Popen({other.command}).pid")
    by_value = (
        f"type('H', (ctypes.Structure,), {{'_fields_': [('w', c_uint64 * 8)]}})((c_uint64 * 8)(*{handle}))"
    )
    other(f"start(), (data := (made('cuIpcOpenMemHandle_v2', {by_value}, 1), 999)), stir(data, 4)")
    assert other("digest(data)") == side("digest(data)") != side("digest(allocate(999))")
    assert "exported" in side.snapshot().cannot_park
    other("call('cuIpcCloseMemHandle', data[0])")


@in_ci
def test_code_that_the_trainer_loads_gets_room_too(machine):
    side = filled(machine)
    assert machine.trainer(f"result('cuModuleLoadData', None, {BESIDE_A_CONTEXT} * MIB)") == 0
    machine.await_parked(side)


@in_ci
@pytest.mark.parametrize("how", ["dead", "hung"])
def test_while_the_sidecar_is_away_the_warden_gets_the_trainer_its_memory(machine, monkeypatch, how):
    side, sidecar = filled(machine), machine.node.sidecar
    until((machine.node._socket.with_name("freeride.sock.warden")).exists)
    if how == "dead":
        sidecar.stop()
    else:
        monkeypatch.setattr(sidecar._clients, "_greet_recall", lambda *_: None)
    machine.trainer(f"allocate({ALONE} * MIB)")
    assert machine.trainer("try_to_allocate(64 * MIB)") == OUT_OF_MEMORY
    machine.node.retune(machine.node._harvest, TUNING)
    assert side.await_eviction().reason is EvictionReason.MEMORY_PRESSURE


@in_ci
def test_with_nobody_to_ask_an_allocation_fails_as_it_would(machine):
    filled(machine)
    machine.node._warden.kill()
    machine.node._warden.wait()
    machine.node.sidecar.stop()
    assert machine.trainer(f"try_to_allocate({ALONE} * MIB)") == OUT_OF_MEMORY
    machine.node.retune(machine.node._harvest, TUNING)


def stall_in(machine, side, direction):
    if direction == "return":
        have_alone(machine)
    machine.gpu.stall_copies(True)
    share_again(machine) if direction == "return" else exclude(machine)
    accounts = machine.node.sidecar._harvesters[0].tasks[side.owner].parking.pages
    until(lambda: accounts.each(AccountWord.PLACE) == [Place.MOVING])


@in_ci
@pytest.mark.parametrize("direction", ["park", "return"])
def test_a_sidecar_that_dies_in_the_middle_of_a_move_loses_nothing(machine, direction):
    side = filled(machine)
    stall_in(machine, side, direction)
    machine.node.sidecar.stop()
    side.child.group.freeze()
    machine.gpu.stall_copies(False)
    machine.node.retune(machine.node._harvest, TUNING)
    machine.warm_up()
    assert (side(CHECK), side.snapshot().eviction) == (side.digest, None)


@in_ci
def test_a_task_that_is_deleted_in_the_middle_of_a_move_comes_back_to_save(machine):
    side = filled(machine)
    saved = machine.rig.folder / "saved"
    save = f"lambda *_: (os.write(os.open({str(saved)!r}, 65), b'%d' % {CHECK}), os._exit(0))"
    side(f"bool(__import__('signal').signal(15, {save}))")
    stall_in(machine, side, "park")
    machine.edit(side, leaving=True)
    machine.gpu.stall_copies(False)
    machine.await_parked(side)
    share_again(machine)
    assert side.await_eviction().reason is EvictionReason.DELETED
    assert int(saved.read_text()) == side.digest


@in_ci
def test_a_move_that_hangs_ends_in_a_kill_and_the_trainer_goes_on(machine, monkeypatch):
    monkeypatch.setattr(moves, "_PATIENCE_NS", 200_000_000)
    side = filled(machine)
    machine.gpu.stall_copies(True)
    machine.trainer(f"allocate({BESIDE_A_CONTEXT} * MIB)")
    assert "its memory did not move in time" in side.await_eviction().message
    assert side.snapshot().parks == 0


@in_ci
def test_a_task_waits_parked_for_its_trainers_restart_but_not_for_another_job(machine):
    side = filled(machine)
    machine.node.end("trainer")
    assert machine.await_parked(side).reason is EvictionReason.TRAINER_ENDED
    machine.train()
    assert side(CHECK) == side.digest
    other = Trainer("other", "another-job", (machine.rig.device.id,), machine.node._harvest)
    machine.node.sidecar.assign(Assignment((other,), tuple(machine.node._tasks.values())))
    assert side.await_eviction().message == "a new trainer has the device"


@in_ci
def test_tasks_that_do_not_fit_together_take_turns(machine, monkeypatch):
    monkeypatch.setattr(parking, "TURN_NS", 0)
    sides = [filled(machine, quota=5000)]
    sides.append(machine.side(FILL, quota=5000, environment=SPARSE))

    def had_turns():
        assert sum(machine.gpu.users().values()) <= (3 * CONTEXT + 202) * MIB
        return all(side.snapshot().parks >= 2 for side in sides)

    until(had_turns)
    assert [side(CHECK) for side in sides] == [sides[0].digest] * 2


@in_ci
def test_what_the_trainer_frees_is_lent_to_a_task_that_does_not_fit_beside_its_peak(tmp_path, libraries):
    with open_machine(tmp_path, libraries, lend_memory=True) as machine:
        machine.train()
        peak = f"(big := allocate({BESIDE_A_CONTEXT} * MIB))"
        machine.trainer(peak)
        until(lambda: machine.snapshot().offered_bytes == 0)
        assert machine.snapshot().lendable_bytes == 0
        machine.trainer("free(big)")
        until(lambda: machine.snapshot().lendable_bytes > 7000 * MIB)
        side = filled(machine)
        machine.trainer(peak)
        machine.await_parked(side)
        machine.trainer("free(big)")
        assert side(CHECK) == side.digest


@in_ci
def test_a_released_device_is_all_for_its_tasks_and_those_that_outlive_the_trainer_are_untouched(machine):
    sides = [filled(machine, outlives_trainer=True, host_bytes=0), filled(machine)]
    machine.node.end("trainer")
    machine.await_parked(sides[1])
    machine.node.sidecar.assign(replace(machine.node.sidecar._assignment, released=True))
    assert [side(CHECK) for side in sides] == [side.digest for side in sides]
    assert machine.snapshot().state is DeviceState.READY
    assert [side.snapshot().eviction for side in sides] == [None, None]


@in_ci
def test_a_task_that_a_jump_has_displaced_comes_back_under_a_new_sidecar_too(machine):
    side = filled(machine)
    machine.trainer(f"free(allocate({BESIDE_A_CONTEXT} * MIB))")
    assert side(CHECK) == side.digest
    machine.node.retune(machine.node._harvest, TUNING)
    machine.warm_up()
    assert (side(CHECK), machine.snapshot().offered_bytes) == (side.digest, 0)


@in_ci
def test_a_process_that_starts_in_a_parked_task_takes_nothing_until_that_returns(machine):
    side, other = filled(machine, quota=1024, suspend_mode=SuspendMode.GPU), machine.puppet()
    have_alone(machine)
    side(f"__import__('subprocess').Popen({other.command}).pid")
    other.tell("start(), bool(allocate(MIB))")
    accounts = machine.node.sidecar._harvesters[0].tasks[side.owner].parking.pages
    until(lambda: len(accounts.pids) == 2 and accounts.obeyed)
    assert (other.has_answered(), machine.held_by(side)) == (False, CONTEXT)
    share_again(machine)
    assert (other.answer(), side(CHECK)) == ((None, True), side.digest)


@in_ci
@pytest.mark.parametrize("skew", [-128, 128])
def test_a_trainer_sees_the_free_memory_of_a_run_alone_though_readings_in_a_move_disagree(
    machine, monkeypatch, skew
):
    side = filled(machine)
    assert machine.trainer("free_and_total()") == (ALONE, TOTAL)
    stall_in(machine, side, "park")
    true_usage = machine.gpu.usage

    def usage(device, pids):
        seen = true_usage(device, pids)
        return Usage(seen.used_bytes + skew * MIB, seen.bytes_by_pid)

    monkeypatch.setattr(machine.gpu, "usage", usage)
    assert machine.trainer("allocate(2 * MIB) and free_and_total()") == (ALONE - 2, TOTAL)
    machine.gpu.stall_copies(False)


@in_ci
def test_a_task_that_is_listed_while_it_is_still_in_cuinit_is_not_frozen_there(machine, monkeypatch):
    """Beside this trainer, whose wait never ends, nothing would thaw a task that passes for ungated."""
    side, true_usage = machine.side("by_nvml()"), machine.gpu.usage
    pid = side.child.process.pid

    def usage(device, pids):
        seen = true_usage(device, pids)
        return Usage(seen.used_bytes, {pid: MIB, **seen.bytes_by_pid})

    monkeypatch.setattr(machine.gpu, "usage", usage)
    until(lambda: side.snapshot().memory_bytes)
    assert side(FILL)
    monkeypatch.setattr(machine.gpu, "usage", true_usage)  # or it would never be seen to end
    assert side.snapshot().eviction is None


@in_ci
def test_a_parked_task_that_is_stopped_loses_nothing_by_missing_its_return(machine, monkeypatch):
    side = filled(machine, suspend_mode=SuspendMode.GPU)
    have_alone(machine)
    place = machine.node.sidecar._harvesters[0].tasks[side.owner].parking
    monkeypatch.setattr(type(side.child.group), "thaw", lambda _: None)  # without cgroups it is SIGCONT
    os.kill(side.child.process.pid, signal.SIGSTOP)
    monkeypatch.setattr(moves, "_PATIENCE_NS", 50_000_000)
    parked_ns = place.ended_ns
    share_again(machine)
    until(lambda: place.ended_ns > parked_ns or side.snapshot().eviction)
    monkeypatch.undo()
    os.kill(side.child.process.pid, signal.SIGCONT)
    assert side.snapshot().eviction is None
    assert side(CHECK) == side.digest


@in_ci
def test_an_eviction_by_the_warden_outlasts_what_a_stopped_sidecar_records_next(machine):
    side = filled(machine)
    task = machine.node.sidecar._harvesters[0].tasks[side.owner]
    task._ledger.write(replace(task._entry, eviction=evictions.RECALLED_UNSEEN.eviction))
    exclude(machine)
    until(lambda: side.snapshot().eviction == evictions.RECALLED_UNSEEN.eviction)


@in_ci
def test_a_task_with_no_room_for_long_is_evicted_unless_it_has_nowhere_else_to_go(machine, monkeypatch):
    monkeypatch.setattr(evictions, "_PARKED_PATIENCE_NS", 1)
    # Or the moment before a slow trainer tries again passes for a lull, which with no budget is room enough.
    monkeypatch.setattr(room, "RECALL_HOLD_NS", 60_000_000_000)
    goes, stays = filled(machine), filled(machine, stays_parked=True)
    machine.trainer(f"(big := allocate({BESIDE_A_CONTEXT - CONTEXT} * MIB))")
    assert "it was parked for" in goes.await_eviction().message
    machine.node.sidecar._harvesters[0].room._recalled_until_ns = 0
    machine.trainer("free(big)")
    assert (stays(CHECK), stays.snapshot().eviction) == (stays.digest, None)
