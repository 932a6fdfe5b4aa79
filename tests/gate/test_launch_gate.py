"""The real library against a stand-in driver, with the test in the arbiter's place."""

import re
import statistics
import subprocess

import pytest

from freeride.gate import OBSERVER_NAME
from freeride.pages import ReportWord
from freeride_api.states import Gate
from tests.gate.keeper import MS, Keeper
from tests.waiting import until


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("launch(100)", "kernel"),
        ("launch(100, stream=99)", "kernel"),
        ("in_thread(lambda: launch(100))", "kernel"),
        ("launch(100, function=looked_up(0))", "kernel"),
        ("launch(100, function=looked_up(2))", "per-thread"),
        ("cuda.cuLaunchKernelEx((ctypes.c_uint * 14)(100, 1, 1), c_void_p(1), None, None)", "ex"),
        ("cuda.cuGraphLaunch(c_void_p(100), None)", "graph"),
        ("copy(100_000)", "copy"),
    ],
)
def test_work_is_held_until_there_is_a_grant(rig, statement, kind):
    process = rig.start(statement)
    rig.keeper.await_waiting()
    assert rig.work() == []
    rig.keeper.grant(60_000)
    assert process.wait() == 0
    assert [(work.kind, work.end_ns - work.start_ns) for work in rig.work()] == [(kind, 100_000)]


def test_a_program_linked_to_the_driver_is_held(rig, libraries):
    source = (
        "int cuInit(int), cuGraphLaunch(long, long); int main() { cuInit(0); return cuGraphLaunch(5, 0); }"
    )
    command = ["cc", "-x", "c", "-", "-o", rig.folder / "linked", f"-L{libraries}", "-l:libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    process = rig.start([rig.folder / "linked"])
    rig.keeper.await_waiting()
    assert rig.work() == []
    rig.keeper.grant(60_000)
    assert process.wait() == 0
    assert len(rig.work()) == 1


def test_the_time_in_flight_is_bounded_whatever_the_kernels_length(rig):
    process = rig.start("for us in [4000] * 40 + [200] * 1000: launch(us)")
    rig.keeper.grant(60_000, in_flight_ms=5)
    assert process.wait() == 0
    for kernels in (rig.work()[10:40], rig.work()[100:]):
        assert max(work.start_ns - work.submitted_ns for work in kernels) <= 5 * MS
    assert max(work.start_ns - work.submitted_ns for work in rig.work()[100:]) > 1 * MS


def test_a_stream_of_work_ends_by_each_deadline_and_goes_on_in_the_next_grant(rig):
    rig.start("while True: launch(3000); launch(50)")
    rig.keeper.await_waiting()
    until(lambda: rig.bubble(40) and len(rig.work()) > 30)
    late_ns = []
    for _ in range(9):
        deadline_ns = rig.bubble(40)
        late_ns.append(rig.work()[-1].end_ns - deadline_ns)
    # The median, because the system may hold a thread up between the gate and the driver.
    assert statistics.median(late_ns) <= 0


def test_a_kernel_longer_than_any_grant_is_held_and_reported(rig):
    rig.start("while True: launch(80_000)")
    rig.keeper.await_waiting()
    until(lambda: rig.bubble(30) and rig.keeper.report(ReportWord.NEED_NS) >= 79 * MS)
    tries = len(rig.work())
    rig.bubble(30)
    assert len(rig.work()) == tries <= 4


def test_draining_is_reported_when_the_program_has_stopped_launching(rig):
    rig.keeper.grant(60_000)
    rig.start("[launch(20) for _ in range(9)]; time.sleep(600)")
    until(lambda: len(rig.work()) == 9 and not rig.keeper.report(ReportWord.BUSY))
    assert rig.keeper.report(ReportWord.WORKED_NS) >= 8 * 20_000


@pytest.mark.parametrize(("kernel_us", "most_queued_us"), [(100, 1500), (1000, 1500), (5000, 5300)])
def test_a_small_limit_bounds_the_queue_or_lets_longer_kernels_go_one_at_a_time(
    rig, kernel_us, most_queued_us
):
    process = rig.start(f"for _ in range({300_000 // kernel_us}): launch({kernel_us})")
    rig.keeper.grant(60_000, in_flight_ms=1.5)
    assert process.wait() == 0
    kernels = rig.work()[20:]
    # The median, because the system may hold a thread up between the gate and the driver.
    assert statistics.median(work.end_ns - work.submitted_ns for work in kernels) <= most_queued_us * 1000
    assert any(work.start_ns > work.submitted_ns for work in kernels)


def test_it_says_how_much_was_in_flight_once_it_knows_the_lengths(rig):
    rig.start("while True: launch(5000)")
    rig.keeper.await_waiting()
    rig.keeper.grant(60_000, in_flight_ms=0.75)
    until(lambda: len(rig.work()) > 20)
    rig.keeper.revoke()
    rig.keeper.await_waiting()
    assert 4 * MS < rig.keeper.report(ReportWord.QUEUED_NS) < 10 * MS


def test_work_of_unknown_length_may_be_of_any(rig):
    process = rig.start("launch(100); import time; time.sleep(60)")
    rig.keeper.await_waiting()
    rig.keeper.grant(60_000)
    until(rig.work)
    assert rig.keeper.report(ReportWord.QUEUED_NS) == 86_400_000 * MS
    process.kill()


def test_a_renewal_does_not_interrupt_the_work_and_a_revocation_says_when_it_ended(rig):
    rig.start("while True: launch(2000)")
    rig.keeper.await_waiting()
    deadline_ns = rig.keeper.grant(2000, in_flight_ms=1.5)
    until(rig.work)
    resumed_ns = rig.keeper.report(ReportWord.RESUMED_NS)
    rig.keeper.renew(60_000)
    until(lambda: rig.work()[-1].submitted_ns > deadline_ns)
    assert rig.keeper.report(ReportWord.RESUMED_NS) == resumed_ns
    assert rig.keeper.report(ReportWord.WORKED_NS) > 100 * MS

    errors_ns = []
    for _ in range(9):
        rig.keeper.revoke()
        rig.keeper.await_waiting()
        errors_ns.append(abs(rig.keeper.report(ReportWord.ENDED_NS) - rig.work()[-1].end_ns))
        rig.keeper.grant(60_000, in_flight_ms=1.5)
        until(lambda: not rig.keeper.report(ReportWord.NEED_NS))
    assert statistics.median(errors_ns) < 0.1 * MS


@pytest.mark.parametrize(
    ("step", "tolerance"),
    [
        ("launch(5); time.sleep(0.002)", 0.05),
        ("launch(1000); launch(30); cuda.cuCtxSynchronize(); time.sleep(0.001)", 0.05),
        ("launch(2000)", 0.05),
    ],
    ids=["sleeping", "half busy", "busy"],
)
def test_the_work_reported_is_the_gpus(rig, step, tolerance):
    rig.keeper.grant(60_000, in_flight_ms=1.5)
    assert rig.start(f"for _ in range(200): {step}").wait() == 0
    work = rig.work()
    error_ns = rig.keeper.report(ReportWord.WORKED_NS) - sum(each.end_ns - each.start_ns for each in work)
    assert abs(error_ns) < tolerance * (work[-1].end_ns - work[0].start_ns)


def test_time_for_which_known_work_is_kept_from_the_gpu_is_no_work(rig):
    """A wait for a value, which the gate does not see, stands for another context's time slice."""
    rig.keeper.grant(60_000, in_flight_ms=1.5)
    held = "cuda.cuStreamWaitValue32_v2(None, None, 5000, 0)"
    assert rig.start(f"for _ in range(60): [launch(400) for _ in range(10)]; {held}").wait() == 0
    assert rig.keeper.report(ReportWord.WORKED_NS) == pytest.approx(60 * 4 * MS, rel=0.3)


def test_a_new_sidecar_is_not_told_of_the_old_ones_work(rig):
    rig.keeper.grant(60_000)
    flag = rig.folder / "go"
    rig.start(
        f"launch(500_000)\nwhile not os.path.exists({str(flag)!r}): time.sleep(0.01)\n"
        "launch(10); time.sleep(600)"
    )
    until(lambda: rig.keeper.report(ReportWord.WORKED_NS) >= 499 * MS)
    rig.keeper.close()
    rig.keeper = Keeper(rig.folder)
    until(lambda: rig.keeper.gates.connected)
    rig.keeper.grant(60_000)
    flag.touch()
    assert until(lambda: rig.keeper.report(ReportWord.WORKED_NS)) < 499 * MS


def test_stream_capture_and_destruction_are_undisturbed(rig):
    rig.keeper.grant(60_000)
    process = rig.start(
        "[launch(20, stream=9) for _ in range(9)]; launch(30_000, stream=8); launch(20, stream=9)\n"
        "cuda.cuStreamBeginCapture_v2(c_void_p(9), 0)\n"
        "[launch(20, stream=9) for _ in range(50)]; launch(20, stream=8); time.sleep(0.05)\n"
        "assert cuda.cuStreamEndCapture(c_void_p(9)) == 0\n"
        "[launch(20, stream=9) for _ in range(9)]; cuda.cuStreamDestroy_v2(c_void_p(9)); launch(20)"
    )
    assert process.wait() == 0
    assert len(rig.work()) == 22


def test_a_refused_launch_keeps_its_error_and_blocks_nothing(rig):
    rig.keeper.grant(60_000)
    assert rig.start("assert {launch(20, kernel=0) for _ in range(50)} == {1}; launch(20)").wait() == 0
    assert len(rig.work()) == 1


def test_forked_and_spawned_children_work_and_have_gates_of_their_own(rig):
    rig.keeper.grant(60_000)
    process = rig.start(
        "launch(20)\n"
        "if not os.fork(): sys.exit(0)\n"
        "assert os.wait()[1] == 0\n"
        "assert os.spawnv(os.P_WAIT, sys.executable, [sys.executable, sys.argv[0], 'launch(20)']) == 0\n"
        "launch(20)"
    )
    assert process.wait() == 0
    assert len(rig.work()) == 3
    assert len(rig.keeper.gates.pids(Gate.LAUNCH)) == 2


def test_work_waits_while_the_sidecar_is_away_and_finds_the_next_one(rig):
    process = rig.start("launch(20)")
    rig.keeper.await_waiting()
    rig.keeper.close()
    rig.keeper = Keeper(rig.folder)
    rig.keeper.await_waiting()
    assert rig.work() == []
    rig.keeper.grant(60_000)
    assert process.wait() == 0


def test_a_program_that_has_yet_to_meet_a_sidecar_sleeps(rig):
    rig.environment["FREERIDE_SOCKET"] = str(rig.folder / "absent")
    process = rig.start(
        "threading.Thread(target=launch, args=[1], daemon=True).start()\n"
        "began = time.process_time(); time.sleep(0.3); os._exit(time.process_time() - began > 0.03)"
    )
    assert (process.wait(), rig.work()) == (0, [])


def test_without_a_sidecar_configured_the_program_just_runs(rig):
    del rig.environment["FREERIDE_SOCKET"]
    assert rig.start("launch(20)").wait() == 0
    assert len(rig.work()) == 1


def test_other_libraries_still_find_the_next_definition_of_a_symbol(rig):
    """RTLD_NEXT counts from dlsym's caller, which must not become the gate."""
    source = (
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n"
        'int getpid(void) { int (*next)(void) = dlsym(RTLD_NEXT, "getpid"); return next == getpid ? -1 : 7; }'
    )
    other = rig.folder / "other.so"
    subprocess.run(
        ["cc", "-x", "c", "-", "-shared", "-fPIC", "-o", other], input=source, text=True, check=True
    )
    rig.environment["LD_PRELOAD"] += f" {other}"
    assert rig.start("assert os.getpid() == 7").wait() == 0


def test_a_program_built_with_address_sanitizer_starts(rig):
    program = rig.folder / "sanitized"
    command = ["cc", "-x", "c", "-", "-fsanitize=address", "-o", program]
    subprocess.run(command, input=b"int main(void) { return 7; }", check=True)
    rig.environment["ASAN_OPTIONS"] = "detect_leaks=0"
    assert rig.start([program]).wait() == 7


@pytest.mark.parametrize("name", ["gate.so", OBSERVER_NAME])
def test_neither_library_needs_a_glibc_newer_than_2_17(libraries, name):
    versions = re.findall(rb"GLIBC_2\.(\d+)", (libraries / name).read_bytes())
    assert max(map(int, versions)) <= 17


def test_a_program_that_starts_while_the_mps_server_is_not_ready_waits_for_it(rig):
    rig.environment["MPS_NOT_READY_TIMES"] = "3"
    process = rig.start("launch(100)")
    rig.keeper.await_waiting()
    rig.keeper.grant(60_000)

    assert process.wait() == 0
    assert [work.kind for work in rig.work()] == ["kernel"]
