"""The real sidecar and gate, with stand-ins for the driver, NVML and MPS."""

from pathlib import Path

import pytest

from freeride_api.states import DeviceState, EvictionReason, Gate, SuspendMode
from freeride_sidecar.model import Device, DeviceError, Usage
from tests.gate import gpu
from tests.sidecar.rig import MIB, open_rig, share_in_bubbles
from tests.waiting import until

LOOP = "while True: launch(2000); launch(100)"


class StandInGpu:
    name = "nvidia"
    queues_work = True

    def __init__(self):
        self.error, self.attached, self.lets_go, self.releases = "", True, True, []

    def devices(self):
        return [Device(0, "GPU-0", "stand-in", 8192 * MIB)]

    def usage(self, device, pids):
        if self.error:
            raise DeviceError(self.error)
        users = {pid: 100 * MIB for pid in pids if _has_open_the_gpu(pid)}
        return Usage(sum(users.values()), {**users, 4_000_000: 0})  # and a pid of another namespace

    def bind(self, device, pids, *, side):
        pass

    def outside_quota(self, device, pids):
        return frozenset() if self.attached else pids

    def release(self, pids):
        self.releases.append(all(Path(f"/proc/{pid}").exists() for pid in pids))
        return self.lets_go


def _has_open_the_gpu(pid):
    try:
        return any(link.readlink().name == "gpu-log" for link in Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return False


@pytest.fixture
def rig(tmp_path, libraries):
    with open_rig(tmp_path, StandInGpu()) as rig:
        log = tmp_path / "gpu-log"
        rig.gpu, rig.work = rig.node.machine.backend, lambda: gpu.work_in(log)
        rig.cuda = lambda statements, gated=True, **settings: rig.side(
            gpu.program(statements), environment=gpu.environment(libraries, log, gated), **settings
        )
        rig.train()
        yield rig


def test_an_unchanged_program_fills_bubbles_and_is_frozen_between_them(rig):
    side = rig.cuda(LOOP)
    until(lambda: len(rig.work()) > 500)
    assert share_in_bubbles([work.end_ns for work in rig.work()], rig.bubbles()) > 0.9
    until(side.child.group.is_frozen)
    assert (side.snapshot().gate, side.snapshot().message) == (Gate.LAUNCH, "")
    assert rig.snapshot().resume_latencies_seconds


def test_in_gpu_mode_its_other_threads_go_on_between_bubbles(rig):
    loader = f"open({str(rig.folder / 'log-1')!r}, 'a', buffering=1)"
    side = rig.cuda(
        f"def load(log={loader}):\n"
        "    while True: time.sleep(0.002); print(time.monotonic_ns(), file=log)\n"
        f"launch(10); threading.Thread(target=load, daemon=True).start()\n{LOOP}",
        suspend_mode=SuspendMode.GPU,
    )
    side.await_lines(500)
    assert share_in_bubbles(side.lines(), rig.bubbles()) < 0.8
    assert share_in_bubbles([work.end_ns for work in rig.work()], rig.bubbles()) > 0.9


def test_a_step_longer_than_any_bubble_spans_them(rig):
    side = rig.cuda("import freeride\nfor _ in freeride.steps(range(6)): [launch(2000) for _ in range(75)]")
    assert side.await_eviction() is None
    assert (side.snapshot().steps, side.snapshot().gate) == (6, Gate.LAUNCH)
    assert share_in_bubbles([work.end_ns for work in rig.work()], rig.bubbles()) > 0.9


def test_a_side_task_class_starts_under_the_gate_and_checkpoints_when_told_to_leave(rig, monkeypatch):
    monkeypatch.setenv("FREERIDE_CHECKPOINT_DIR", str(rig.folder / "checkpoints"))
    side = rig.cuda(
        "import freeride\n"
        "class Task(freeride.SideTask):\n"
        "    def init(self, device): copy(5_000_000)\n"
        "    def step(self): launch(3000)\n"
        "    def save(self, path): copy(1_000_000); path.touch()\n"
        "    def load(self, path): pass\n"
        "freeride.run(Task())"
    )
    until(lambda: side.snapshot().steps > 50)
    (last,) = rig.node.dismiss([side.owner])
    assert (side.child.status, last.checkpointed_steps) == (75, last.steps)
    assert [work.kind for work in rig.work()].count("copy") == 2


def test_without_the_gate_a_task_says_so_and_is_stopped_early(rig):
    side = rig.cuda("while True: launch(1000); cuda.cuCtxSynchronize()", gated=False)
    until(lambda: "launch gate did not load" in side.snapshot().message)
    until(side.child.group.is_frozen)
    before = len(rig.work())
    until(lambda: len(rig.work()) > before + 200)
    first_parts = [(opened, opened + (closed - opened) * 3 // 4) for opened, closed in rig.bubbles()]
    assert share_in_bubbles([work.end_ns for work in rig.work()[before:]], first_parts) > 0.85


def test_one_kernel_longer_than_any_bubble_stops_the_task_with_that_reason(rig):
    eviction = rig.cuda("while True: launch(200_000)", pause_timeout_ns=10**10).await_eviction()
    assert eviction.reason is EvictionReason.CANNOT_FIT
    assert "one kernel, graph or copy takes 200 ms" in eviction.message


def test_a_graph_longer_than_any_bubble_runs_unless_it_cannot_be_cut_and_then_status_says_why(rig):
    statements = "graph = Graph([2000] * 100); {}; replay(graph.instantiate(), {})"
    side = rig.cuda(statements.format("pass", 2))
    assert (side.await_eviction(), side.child.status) == (None, 0)
    assert share_in_bubbles([work.end_ns for work in rig.work()], rig.bubbles()) > 0.9

    side = rig.cuda(statements.format("graph.add(0, 0, kind=13)", 100), pause_timeout_ns=10**10)
    until(lambda: "cannot run in pieces: it has a conditional node" in side.snapshot().message)
    assert "conditional node" in side.await_eviction().message


def test_start_up_goes_on_between_bubbles_until_its_next_launch(rig):
    side = rig.cuda(
        f"launch(10); log = open({str(rig.folder / 'log-1')!r}, 'a', buffering=1)\n"
        "for _ in range(600): time.sleep(0.002); print(time.monotonic_ns(), file=log)\n" + LOOP
    )
    side.await_lines(600)
    assert share_in_bubbles(side.lines()[200:], rig.bubbles()) < 0.8
    until(side.child.group.is_frozen)


def test_a_kernel_that_outlasts_the_pause_timeout_is_released_from_mps_before_the_kill(rig):
    side = rig.cuda("launch(600_000_000); cuda.cuCtxSynchronize()", pause_timeout_ns=100_000_000)
    assert side.await_eviction().reason is EvictionReason.PAUSE_TIMEOUT
    assert rig.gpu.releases == [True]


def test_a_client_that_mps_will_not_release_is_not_killed_with_work_in_flight(rig):
    rig.gpu.lets_go = False
    side = rig.cuda("launch(600_000_000); cuda.cuCtxSynchronize()", pause_timeout_ns=100_000_000)
    until(lambda: len(rig.gpu.releases) >= 2)
    assert side.child.status is None
    rig.gpu.lets_go = True
    assert side.await_eviction().reason is EvictionReason.PAUSE_TIMEOUT


def test_a_task_that_runs_without_mps_is_evicted(rig):
    rig.gpu.attached = False
    assert rig.cuda(LOOP).await_eviction().reason is EvictionReason.MPS_NOT_ATTACHED


def test_on_an_nvml_error_side_tasks_stop_and_the_device_says_why_until_it_passes(rig):
    side = rig.cuda(LOOP)
    until(rig.work)
    rig.gpu.error = "NVML cannot read GPU-0: Unknown Error"
    assert side.await_eviction().reason is EvictionReason.DEVICE_FAULT
    assert (rig.snapshot().state, rig.snapshot().message) == (DeviceState.FAULTED, rig.gpu.error)
    rig.gpu.error = ""
    rig.await_state(DeviceState.READY)
