"""The benchmark: each task in each mode, beside one trainer."""

import contextlib
import time
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from freeride_api.savings import Prices, cost_saving
from freeride_api.states import Sharing, SuspendMode
from freeride_cli.bench import figures, programs
from freeride_cli.bench.modes import Mode
from freeride_cli.bench.session import Plan, Session, Standby, Trial, open_session
from freeride_cli.bench.trainers import Pipeline, Waiting
from freeride_cli.errors import UserError
from freeride_cli.local.machine import Machine
from freeride_sidecar.host import mps
from freeride_sidecar.model import Harvest

_MEMORY = ("total_bytes", "trainer_peak_bytes", "offered_bytes", "lendable_bytes", "recalls")


@dataclass(frozen=True)
class Suite:
    """Runs the trials of each task and mode, and gives a row for each."""

    machine: Machine
    trainer: Pipeline | Waiting
    harvest: Harvest
    plan: Plan
    prices: Prices
    failures: dict[str, str] = field(default_factory=dict)  # by program: why it has no row

    def rows(
        self,
        tasks: Sequence[str],
        modes: Sequence[Mode],
        alone_step_ns: MutableMapping[str, float],
        say: Callable[[str], object],
    ) -> Iterator[dict[str, Any]]:
        """Adds to `alone_step_ns` the tasks that it lacks."""
        # Priorities exist only among the clients of one server, and a trainer joins one when it starts.
        by_sharing: dict[Sharing, list[Mode]] = {}
        for mode in sorted(modes, key=lambda each: each.ours):
            by_sharing.setdefault(
                Sharing.SHARED if mode is Mode.MPS_PRIORITY else self.harvest.sharing, []
            ).append(mode)
        alone: dict[str, programs.Run] = {}
        for sharing, its_modes in by_sharing.items():
            harvest, device = replace(self.harvest, sharing=sharing), self.machine.backend.devices()[0].id
            with (
                self._trainer_environment(sharing, device) as environment,
                open_session(self.machine, harvest, self.plan, device, self.trainer.stage) as session,
            ):
                lone = [session.stand_by(task, None) for task in tasks if task not in alone_step_ns]
                waiting = [session.stand_by(task, its_modes[0]) for task in tasks]
                for side in lone:
                    say(f"{side.task} alone")
                    released_ns = time.monotonic_ns()
                    with self._going_on(session, side, say):
                        alone_step_ns[side.task] = session.step_alone_ns(side)
                    alone[side.task] = programs.Run(side.trace, released_ns, side.errors)
                if self.failures.keys() >= set(tasks):
                    return
                session.start_trainer(self.trainer.command(), environment)
                for index, mode in enumerate(its_modes):
                    for side in waiting if index == 0 else [session.stand_by(task, mode) for task in tasks]:
                        if side.task in self.failures:
                            continue
                        say(f"{side.task}, {mode}")
                        with self._going_on(session, side, say):
                            trial = session.trial(side, alone_step_ns[side.task])
                            if mode.ours and self.plan.suspend_mode is SuspendMode.POD:
                                figures.check_possible(side.task, trial.repeats, only_in_bubbles=True)
                            row = {"task": side.task, "mode": mode, "sharing": sharing}
                            row |= self._describe(trial, session, alone_step_ns[side.task])
                            if side.task in self.plan.programs:
                                beside = programs.Run(side.trace, trial.released_ns, side.errors)
                                row |= programs.compare(alone[side.task], beside)
                            yield row

    @contextlib.contextmanager
    def _going_on(self, session: Session, side: Standby, say: Callable[[str], object]) -> Iterator[None]:
        """A user's program that fails costs only its own rows."""
        try:
            yield
        except UserError as error:
            if side.task not in self.plan.programs or session.trainer_has_ended:
                raise
            self.failures[side.task] = str(error)
            say(f"  {error}")
            session.abandon(side)

    @contextlib.contextmanager
    def _trainer_environment(self, sharing: Sharing, device: str) -> Iterator[dict[str, str]]:
        environment, directory = self.machine.device_environment(device), self.machine.directory
        if not (self.trainer.nccl_receive and sharing is Sharing.ISOLATED and mps.is_installed()):
            yield environment
            return
        # A real peer has its own GPU. Ours would wait for a time slice of this one before each send, so it
        # shares a second server with the stage: to the side task the two are still one foreign context.
        with mps.MpsDaemon(directory / "trainer-mps", directory / "trainer-mps-log") as daemon:
            yield environment | {mps.PIPE_VARIABLE: str(daemon.control.pipe_dir)}

    def _describe(self, trial: Trial, session: Session, alone_step_ns: float) -> dict[str, Any]:
        mean = figures.mean(trial.repeats)
        saving = cost_saving(
            self.prices, side_seconds=mean.side_share, device_seconds=1, time_increase=mean.time_increase
        )
        status = {
            name: getattr(task, name)
            for task in trial.device.tasks
            for name in ("gate", "message", "overruns", "peak_memory_bytes", "parks", "cannot_park")
        }
        return {
            "nccl_receive": self.trainer.nccl_receive,
            "yield": mean.yield_,
            "slowdown": mean.slowdown,
            "slowdown_error": trial.slowdown_error,
            "time_increase": mean.time_increase,
            "cost_saving": saving,
            "repeats": [
                {"yield": each.yield_, "slowdown": each.slowdown, "time_increase": each.time_increase}
                for each in trial.repeats
            ],
            "bubble_share": mean.bubble_share,
            "stage_parameters": session.trainer_trace.records()[0]["parameters"],
            "alone_step_seconds": alone_step_ns / 1e9,
            "guard_slowdown": trial.device.slowdown,
            "resume_p99_seconds": figures.p99_seconds(trial.resume_latencies_ns),
            "wake_up_delays_seconds": [ns / 1e9 for ns in trial.wake_up_delays_ns],
            "reported_seconds": trial.reported_seconds,
            "side_work_seconds": trial.side_work_seconds,
            "steps_by_iteration": trial.steps_by_iteration,
            "busy_seconds_by_iteration": [round(ns / 1e9, 5) for ns in trial.busy_ns_by_iteration],
            "status": status,
            "memory": {name: getattr(trial.device, name) for name in _MEMORY},
            "note": trial.note,
        }
