import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from freeride_api.states import Gate, Interface, SuspendMode
from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.host.process_tree import ProcessTree
from freeride_sidecar.model import Harvest
from tests.sidecar import programs
from tests.sidecar.rig import open_rig, share_in_bubbles
from tests.waiting import until


@pytest.mark.parametrize("freezer", ["signals", 1, 2])
def test_an_unchanged_program_works_only_in_bubbles(rig, freezer):
    outer = []

    def group(child):
        outer.append(child.group)
        if freezer == "signals":
            return ProcessTree(child.process.pid)
        try:
            return Cgroup.around(child.process.pid, f"freeride-test-{child.process.pid}", version=freezer)
        except OSError:
            pytest.skip(f"no access to cgroup v{freezer}")

    side = rig.side(programs.PLAIN, group=group)
    side.await_lines(250)
    # Unsuspended it would be 57%. Not all, because a loaded machine may wake the sidecar late.
    assert share_in_bubbles(side.lines(), rig.bubbles()) > 0.9
    seen = side.snapshot()
    assert (seen.interface, seen.gate) == (Interface.IMPERATIVE, Gate.FREEZER)
    assert seen.harvested_seconds < rig.snapshot().bubble_seconds
    rig.node.dismiss([side.owner])
    with contextlib.suppress(AttributeError):
        outer[0].remove()


@pytest.mark.parametrize("mode", SuspendMode)
def test_steps_are_taken_only_in_bubbles_and_reported(rig, mode):
    side = rig.side(programs.STEPPING, suspend_mode=mode)
    side.await_lines(250)
    assert share_in_bubbles(side.lines(), rig.bubbles()) > 0.9
    seen = until(lambda: side.snapshot().steps_per_second and side.snapshot())
    assert (seen.interface, seen.gate, seen.eviction) == (Interface.ITERATIVE, Gate.STEP, None)
    assert seen.steps >= 249
    assert seen.step_seconds >= 0.002
    assert seen.state in ("PAUSED", "RUNNING")


def test_on_a_core_a_step_longer_than_any_bubble_goes_on_in_the_next(rig):
    side = rig.side(programs.STEPPING.replace("time.sleep(0.002)", "[time.sleep(0.002) for _ in range(60)]"))
    side.await_lines(6)
    assert side.snapshot().eviction is None


def test_when_bubbles_shrink_below_a_step_the_task_goes_on_by_spanning_them(rig):
    side = rig.side(programs.STEPPING.replace("time.sleep(0.002)", "[time.sleep(0.002) for _ in range(12)]"))
    side.await_lines(15)
    rig.tell_trainer("wait_seconds = 0.015")
    rig.await_iterations(20)
    side.await_lines(4)
    assert side.snapshot().eviction is None


def test_a_stages_bubbles_are_described(rig):
    rig.side(programs.STEPPING).await_lines(100)
    seen = rig.snapshot()
    assert [bubble.kind for bubble in seen.bubbles] == ["recv"]
    assert seen.bubbles[0].seconds >= 0.08
    assert 0.3 < seen.bubble_share < 0.8


@pytest.mark.parametrize("program", [programs.PLAIN, programs.STEPPING], ids=["freezer", "step gate"])
def test_a_task_that_sleeps_is_credited_with_next_to_no_work(rig, program):
    side = rig.side(program.replace("0.002", "0.02"))
    side.await_lines(10)
    before = rig.snapshot()
    side.await_lines(50)
    after = rig.snapshot()
    worked_seconds = after.harvested_seconds - before.harvested_seconds
    assert worked_seconds < 0.02 * (after.bubble_seconds - before.bubble_seconds) + 0.02  # two clock ticks


def test_a_task_that_computes_is_credited_with_the_time_on_its_own_clock(rig):
    side = rig.side(programs.BUSY)
    until(lambda: side.snapshot().harvested_seconds > 0.7)
    rig.stop_trainer()
    side.await_eviction()
    # Up to a reading's worth may have come before the first reading, or after the last.
    assert -0.02 < side.lines()[-1] / 1e9 - side.snapshot().harvested_seconds < 0.3


def test_tasks_of_one_priority_share_and_a_lower_one_waits(rig):
    first, second = (rig.side(programs.PLAIN, priority=1) for _ in range(2))
    low = rig.side(programs.PLAIN)
    first.await_lines(100)
    second.await_lines(100)
    assert low.lines() == []
    rig.node.dismiss([first.owner, second.owner])
    low.await_lines(10)


def test_a_thaw_from_outside_is_undone(rig):
    rig.side(programs.PLAIN, priority=1)
    never_granted = rig.side(programs.PLAIN)
    until(never_granted.child.group.is_frozen)
    never_granted.child.group.thaw()
    until(never_granted.child.group.is_frozen)


def test_the_cpu_back_end_pins_a_stage_and_its_side_task_to_one_core(tmp_path):
    core = max(os.sched_getaffinity(0))
    with open_rig(tmp_path, CpuBackend([core])) as rig:
        rig.train()
        pids = [rig.trainer.process.pid, rig.side(programs.PLAIN).child.process.pid]
        until(lambda: all(os.sched_getaffinity(pid) == {core} for pid in pids))
        assert [os.sched_getscheduler(pid) for pid in pids] == [os.sched_getscheduler(0), os.SCHED_IDLE]


@pytest.mark.skipif(not Path("/proc/self/autogroup").exists(), reason="this kernel does not group sessions")
@pytest.mark.parametrize(("budget", "nice"), [(0.01, "19"), (1, "0")])
def test_under_a_tight_budget_a_side_tasks_session_gives_way_on_its_core(tmp_path, budget, nice):
    with open_rig(tmp_path, harvest=Harvest(max_slowdown=budget)) as rig:
        pid = rig.side(programs.PLAIN, checkpoint_window_ns=0).child.process.pid
        assert Path(f"/proc/{pid}/autogroup").read_text().split()[-1] == nice


def test_the_cpu_back_end_counts_what_forked_workers_share_once():
    program = (
        "import os, sys\nheld = b'x' * (200 << 20)\n"
        "if not os.fork() or not os.fork(): own = b'y' * (50 << 20)\n"
        "os.write(1, b'%d\\n' % os.getpid()); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        pids, backend = frozenset(int(parent.stdout.readline()) for _ in range(3)), CpuBackend()
        assert 300 < backend.usage(backend.devices()[0], pids).used_bytes >> 20 < 330
