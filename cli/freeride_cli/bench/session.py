"""One trainer, and side tasks tried beside it one after another."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from freeride import wire
from freeride_api.states import DeviceState, SuspendMode, Waits
from freeride_cli.bench import figures
from freeride_cli.bench.figures import Blocks, Figures, Loans
from freeride_cli.bench.modes import Mode
from freeride_cli.bench.programs import Program, why_no_step
from freeride_cli.bench.reaper import open_reaper
from freeride_cli.bench.traces import Trace, TrainedIteration
from freeride_cli.errors import UserError
from freeride_cli.local import placement
from freeride_cli.local.child import Child
from freeride_cli.local.machine import Machine
from freeride_cli.local.node import Node
from freeride_sidecar.model import DeviceSnapshot, Harvest, ProcessGroup, Span, Task
from freeride_sidecar.scheduling.arbiter import Tuning

SETTLE_ITERATIONS = 26  # outlasts the guard's first, frequent rests
_WARM_STEPS = 4


@dataclass(frozen=True)
class Plan:
    """How each trial is run and timed."""

    blocks: Blocks
    settle: int  # iterations for the guard to find its ration, before the first block
    quota_bytes: int
    suspend_mode: SuspendMode = SuspendMode.POD
    task_arguments: Sequence[str] = ()
    alone_seconds: float = 2.0
    patience_seconds: float = 300.0
    learning: int = 0  # the trainer's first iterations, in which no block begins
    programs: Mapping[str, Program] = field(default_factory=dict)  # the tasks that are the user's own
    parks: bool = True  # on a GPU the gate then allocates for the task, and pins as much on the host
    ballast_bytes: int = 0  # what each reference task holds on the device besides its own memory


@dataclass(frozen=True)
class Standby:
    """A workload that has been started, and waits."""

    task: str
    mode: Mode | None  # None: to run alone
    owner: str
    child: Child
    trace: Trace
    log: Path
    ready: Path

    @property
    def errors(self) -> str:
        """The end of its log."""
        return _tail(self.log)


@dataclass(frozen=True)
class Trial:
    """The measurements of one side task in one mode."""

    repeats: Sequence[Figures]
    device: DeviceSnapshot
    note: str = ""
    iterations: Sequence[TrainedIteration] = ()  # of every stage, during the last harvest
    spans: Sequence[Span] = ()
    resume_latencies_ns: Sequence[int] = field(default_factory=list)
    slowdown_error: float | None = None
    wake_up_delays_ns: Sequence[int] = ()
    # From the side task's first steps to the end: the sidecar's account, and the steps' time alone.
    reported_seconds: Mapping[str, float] = field(default_factory=dict)
    side_work_seconds: float = 0.0
    released_ns: int = 0  # when the side task was let go
    steps_by_iteration: Sequence[int] = ()  # from then on
    busy_ns_by_iteration: Sequence[int] = ()


class Session:
    """One running trainer, beside which side tasks are tried in turn."""

    def __init__(
        self,
        node: Node,
        harvest: Harvest,
        plan: Plan,
        device: str,
        stage: int,
        reap_later: Callable[[ProcessGroup], None],
    ) -> None:
        self._reap_later = reap_later
        self.progress: Callable[[int, int], object] = lambda done, total: None
        self.trainer_trace = Trace(node.machine.directory / "trainer.jsonl")
        self._node, self._harvest, self._plan, self._device, self._stage = node, harvest, plan, device, stage
        self._blocks: Blocks | None = None
        self._observed = harvest.waits is Waits.ALL  # so the sidecar knows no iterations
        self._withholding = False
        self._mode: Mode | None = None
        self._trainer: Child | None = None
        self._trainer_log = node.machine.directory / "trainer.log"

    @property
    def trainer_has_ended(self) -> bool:
        return self._trainer is not None and self._trainer.status is not None

    def stand_by(self, task: str, mode: Mode | None) -> Standby:
        machine, plan = self._node.machine, self._plan
        stem = machine.directory / f"side-{time.monotonic_ns()}"
        trace, log, ready = (
            Trace(stem.with_suffix(".jsonl")),
            stem.with_suffix(".log"),
            stem.with_suffix(".ready"),
        )
        environment = machine.device_environment(self._device)
        if mode is not None:
            environment |= machine.quota_environment(plan.quota_bytes)
        if mode is not None and mode.ours:
            environment |= machine.gate_environment()
        if mode is None or not mode.follows_bubbles:
            environment[wire.SOCKET_VARIABLE] = ""
        if task in plan.programs:
            owner, child = plan.programs[task].prepare(self._node, environment, trace.path, log)
            ready.touch()
            return Standby(task, mode, owner, child, trace, log, ready)
        command = [sys.executable, "-P", "-m", "freeride_cli.bench.standby", str(ready), task]
        command += [str(plan.ballast_bytes)]
        command += ["--steps", "0", "--trace", str(trace.path), *plan.task_arguments]
        command += [] if mode is not None and mode.uses_sdk else ["--plain"]
        with log.open("wb") as output:
            owner, child = self._node.prepare(command, environment, output)
        return Standby(task, mode, owner, child, trace, log, ready)

    def step_alone_ns(self, side: Standby) -> float:
        """A step's time on the whole device, with no gate and no MPS. Call it before the trainer starts."""
        self._await_ready(side)
        if not self._node.machine.has_gpus:
            os.sched_setaffinity(side.child.process.pid, {int(self._device.removeprefix("cpu-"))})
        self._reap_later(side.child.group)
        side.child.release()

        step_ns, span_ns = 0.0, self._plan.alone_seconds * 1e9

        def steady() -> bool:
            nonlocal step_ns
            ends_ns = side.trace.step_ends_ns()[_WARM_STEPS:]
            step_ns = figures.steady_step_ns(ends_ns, span_ns) or 0.0
            return step_ns > 0

        self._await(lambda: len(side.trace.records()) > 0, side, lack=f"{side.task} took no step alone")
        self._await(steady, side, lack=f"{side.task} reached no steady rate alone (see --alone-seconds)")
        if figures.come_in_bursts(side.trace.step_ends_ns(), span_ns):
            raise UserError(
                f"{side.task} prints its lines in bursts, so its steps cannot be timed; have each program"
                " of a pipe flush every line, as `grep --line-buffered` and `stdbuf -oL` do"
            )
        self._node.end(side.owner)
        return step_ns

    def start_trainer(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        environment = {**environment, "PYTHONSAFEPATH": "1"}  # -P, for its workers too
        with self._trainer_log.open("wb") as output:
            command = [*command, "--iterations", "0", "--trace", str(self.trainer_trace.path)]
            self._trainer = self._node.start_trainer(command, environment, output)
        self._reap_later(self._trainer.group)

    def await_training(self) -> None:
        def calibrated() -> bool:
            return any("calibrating" not in record for record in self.trainer_trace.records())

        self._await(lambda: self._snapshot().state is DeviceState.READY and calibrated())

    def trial(self, side: Standby, alone_step_ns: float) -> Trial:
        mode, plan, node = side.mode, self._plan, self._node
        assert mode is not None
        self._set_mode(mode)
        self._await_ready(side)
        self.await_training()
        if isinstance(plan.blocks, Loans):
            self._await_loan(side)
        released_ns = time.monotonic_ns()
        if mode.follows_bubbles:
            task = Task(side.owner, side.task, self._device, plan.quota_bytes, suspend_mode=plan.suspend_mode)
            parks = plan.parks and mode.ours and node.machine.has_gpus
            node.admit(replace(task, host_bytes=plan.quota_bytes * parks))
        else:
            self._bind(side)
            self._reap_later(side.child.group)
            side.child.release()

        def stopped() -> bool:
            return mode.follows_bubbles and node.task(side.owner).eviction is not None

        lack = f"{side.task} did not take {_WARM_STEPS} steps beside the trainer"
        self._await(lambda: len(side.trace.records()) >= _WARM_STEPS or stopped(), side, stopped, lack=lack)
        began = self._latest()
        # Deferrals are planned a few iterations ahead, so a baseline cannot begin sooner.
        lead = 5
        if self._observed:  # the next wait but one may have begun, which only a longer baseline leaves out
            lead = 2 if plan.blocks.baseline > 1 else 3
        first = max(began + lead, began + plan.settle * mode.ours, plan.learning)
        if isinstance(plan.blocks, Loans):  # this trainer tells of an iteration as it ends
            first = began + 1 + plan.settle
        self._blocks = blocks = replace(plan.blocks, first=first)
        before, steps_before = _reported_seconds(self._snapshot()), len(side.trace.step_ends_ns())

        def has_failed() -> bool:
            """A reference task's eviction is a result, which its row tells of."""
            return (side.task in plan.programs or isinstance(blocks, Loans)) and stopped()

        def finished() -> bool:
            # Asking takes the fast loop's time, but the rest of a loan would take minutes.
            if (side.child.status is not None or isinstance(blocks, Loans)) and has_failed():
                return True
            latest = self._latest()
            self.progress(latest - began, blocks.end - began)
            # An observed trainer tells of an iteration only after the next one's wait.
            self._withholding = blocks.withholds(latest + 2)
            if not mode.follows_bubbles:
                side.child.group.freeze() if blocks.withholds(latest + 1) else side.child.group.thaw()
            return latest >= blocks.end - 1

        self._await(finished, side, stopped, 0.05 if mode.follows_bubbles else 0.005)
        if has_failed():
            raise UserError(self._why_stopped(side))
        self._blocks, self._withholding = None, False
        device, spans, note = self._snapshot(), node.sidecar.spans(), ""
        worked_seconds = (len(side.trace.step_ends_ns()) - steps_before) * alone_step_ns / 1e9
        if not mode.follows_bubbles:
            node.end(side.owner)
        else:
            note = next((f"stopped: {t.eviction.message}" for t in device.tasks if t.eviction), "")
            node.dismiss([side.owner])
        reported = {part: s - before.get(part, 0) for part, s in _reported_seconds(device).items()}
        trial = Trial(
            [], device, note, spans=spans, reported_seconds=reported, side_work_seconds=worked_seconds
        )
        return self._conclude(blocks, side, alone_step_ns, replace(trial, released_ns=released_ns))

    def abandon(self, side: Standby) -> None:
        """Clears away a task that could not be measured, so that the next can be."""
        self._blocks, self._withholding = None, False
        self._node.forget(side.owner)

    def _why_stopped(self, side: Standby) -> str:
        why = self._node.task(side.owner).eviction
        message = why.message.replace("gpuMemory", "--gpu-memory") if why else ""
        return f"{side.task} was stopped: {message}\n{side.errors}".rstrip()

    def _await_loan(self, side: Standby) -> None:
        """Waits out the baseline, and asks for a place as `freeride run` would."""
        plan = self._plan
        self._await(lambda: self._latest() >= plan.blocks.baseline, side)
        self.await_training()
        place = placement.choose(placement.Demand(plan.quota_bytes, plan.parks, 1), [self._snapshot()])
        if isinstance(place, str):
            raise UserError(f"{side.task} cannot start beside this trainer: {place}")

    def _conclude(self, blocks: Blocks, side: Standby, alone_step_ns: float, trial: Trial) -> Trial:
        every = self.trainer_trace.iterations()
        own = {each.number: each for each in every if each.stage == self._stage}
        last_harvest = range(blocks.end - blocks.baseline - blocks.harvest, blocks.end - blocks.baseline)
        measured = [own[number] for number in range(blocks.first, blocks.end)]
        step_ends_ns = side.trace.step_ends_ns()
        repeats = figures.measure(blocks, own, step_ends_ns, alone_step_ns)
        lived = [
            each for each in own.values() if each.end_ns > trial.released_ns and each.number < blocks.end
        ]
        figures.check_possible(side.task, repeats, only_in_bubbles=False)
        return replace(
            trial,
            repeats=repeats,
            steps_by_iteration=figures.steps_by_iteration(lived, step_ends_ns),
            busy_ns_by_iteration=[each.busy_ns for each in lived],
            slowdown_error=figures.slowdown_error(blocks, own),
            wake_up_delays_ns=figures.wake_up_delays_ns(blocks, own),
            iterations=[each for each in every if each.number in last_harvest],
            resume_latencies_ns=figures.resume_latencies_ns(measured, trial.spans),
        )

    def _set_mode(self, mode: Mode) -> None:
        if self._mode is not None and self._mode.ours == mode.ours:
            return
        self._mode = mode
        tuning = Tuning(withheld=self._withholds)
        if mode.ours:
            self._node.retune(self._harvest, tuning)
        else:  # the same predictor and margin, and none of the guard's rests to pay for
            paper = replace(tuning, deferral_lead_ns=None, ungated_part=1.0)
            self._node.retune(replace(self._harvest, max_slowdown=math.inf), paper)

    def _withholds(self, iteration: int) -> bool:
        if self._observed:
            return self._withholding
        return (blocks := self._blocks) is not None and blocks.withholds(iteration)

    def _bind(self, side: Standby) -> None:
        backend = self._node.machine.backend
        device = next(each for each in backend.devices() if each.id == self._device)
        backend.bind(device, side.child.group.pids(), side=side.mode is Mode.MPS_PRIORITY)

    def _snapshot(self) -> DeviceSnapshot:
        return next(each for each in self._node.sidecar.snapshot() if each.id == self._device)

    def _latest(self) -> int:
        records = reversed(self.trainer_trace.records())
        return next((int(record["iteration"]) for record in records if record["stage"] == self._stage), -1)

    def _await_ready(self, side: Standby) -> None:
        self._await(side.ready.exists, side)

    def _await(
        self,
        condition: Callable[[], bool],
        side: Standby | None = None,
        excused: Callable[[], bool] = lambda: False,
        period_seconds: float = 0.05,
        lack: str = "no progress",
    ) -> None:
        patience_seconds = self._plan.patience_seconds
        latest, give_up_at = self._latest(), time.monotonic() + patience_seconds
        while not condition():
            if self.trainer_has_ended:
                raise UserError(f"the trainer ended early:\n{_tail(self._trainer_log)}")
            if side is not None and side.child.status is not None and not excused():
                how = f"with status {side.child.status}, after {len(side.trace.records())} steps"
                how += "; it must go on until it is stopped" * (side.child.status == 0)
                raise UserError(f"{side.task} ended early, {how}" + (side.errors and f":\n{side.errors}"))
            if self._blocks is not None and latest != (latest := self._latest()):
                give_up_at = time.monotonic() + patience_seconds
            if time.monotonic() > give_up_at:
                state = f"; the device is {self._snapshot().state}" if self._trainer else ""
                if side and side.task in self._plan.programs and not side.trace.records():
                    state += f"; {why_no_step(side.trace)}"
                tail = f"\n{side.errors}".rstrip() if side else ""
                raise UserError(f"{lack} in the {patience_seconds:g} s of --patience{state}{tail}")
            time.sleep(period_seconds)


def _reported_seconds(device: DeviceSnapshot) -> dict[str, float]:
    return {
        "bubble": device.bubble_seconds,
        "harvested": device.harvested_seconds,
        **{str(cause): seconds for cause, seconds in device.unharvested_seconds.items()},
        **{f"overhead_{part}": seconds for part, seconds in device.overhead_seconds.items()},
        "wake_up_delay": device.wake_up_delay_seconds,
    }


def _tail(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-20:])


@contextlib.contextmanager
def open_session(
    machine: Machine, harvest: Harvest, plan: Plan, device: str, stage: int
) -> Iterator[Session]:
    with open_reaper(machine.mps_pipe_dir) as reap_later, Node(machine, harvest) as node:
        yield Session(node, harvest, plan, device, stage, reap_later)
