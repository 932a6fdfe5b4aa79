"""Takes the snapshot of one device and its side tasks."""

from collections.abc import Iterable

from freeride.pages import ReportWord, State
from freeride_api.states import DeviceState, Gate, Interface
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.recalls import Recalls
from freeride_sidecar.harvest.room import Room
from freeride_sidecar.harvest.task import SideTask
from freeride_sidecar.harvest.training import Training
from freeride_sidecar.model import DeviceSnapshot, TaskSnapshot
from freeride_sidecar.scheduling import whole_graphs
from freeride_sidecar.scheduling.arbiter import Arbiter

_UNGATED = "the launch gate did not load, so it runs under the freezer and stops early in each bubble"
_DELAYS_ONLY = "so the budget binds its measured wake-up delays, and the whole cost may be higher"


def out_of_time(window_ns: int) -> str:
    """The message of a task that was still saving when its window closed."""
    return f"it was killed after its {round(window_ns / 1e9, 1):g} s to save"


def of_device(
    training: Training, arbiter: Arbiter, room: Room, recalls: Recalls, tasks: Iterable[SideTask]
) -> DeviceSnapshot:
    device, state, trainer = training.device, training.state(arbiter.warm), training.trainer
    accounts, guard, memory = arbiter.accounts, arbiter.guard, room.memory
    offers = state in (DeviceState.READY, DeviceState.MEASURING)
    return DeviceSnapshot(
        index=device.index,
        id=device.id,
        model=device.model,
        state=state,
        message=training.message(state) or _caveat(state, arbiter),
        total_bytes=device.total_bytes,
        offered_bytes=memory.offer_bytes(training.harvest) if offers else 0,
        trainer_peak_bytes=memory.trainer_peak_bytes,
        owner=trainer.owner if trainer else None,
        job=trainer.job if trainer else None,
        stages=tuple(sorted({stage for rank in training.ranks.values() for stage in rank.stages})),
        iterations=accounts.iterations,
        iteration_seconds=accounts.iteration_seconds(),
        bubbles=accounts.bubbles(),
        bubble_share=accounts.bubble_share(),
        max_slowdown=guard.budget,
        slowdown=guard.slowdown,
        time_increase=_time_increase(arbiter),
        training_seconds=accounts.training_ns / 1e9,
        bubble_seconds=accounts.bubble_ns / 1e9,
        harvested_seconds=accounts.harvested_ns / 1e9,
        unharvested_seconds=accounts.unharvested_seconds(),
        resume_latencies_seconds=tuple(ns / 1e9 for ns in accounts.resume_latencies_ns),
        tasks=tuple(map(_of_task, tasks)),
        overhead_seconds=accounts.overhead_seconds(),
        wake_up_delay_seconds=accounts.late_ns / 1e9,
        observed=bool(training.observers),
        lendable_bytes=room.lendable_bytes if offers and training.harvest.lend_memory else 0,
        recalls=recalls.count,
        recall_seconds=recalls.waited_ns / 1e9,
    )


def _caveat(state: DeviceState, arbiter: Arbiter) -> str:
    if state is not DeviceState.READY or not arbiter.ranks:
        return ""
    if not arbiter.ranks.stages:
        return f"the trainer has no iterations to compare, {_DELAYS_ONLY}"
    uneven = not arbiter.guard.compares and arbiter.guard.slowdown is not None
    return f"the trainer's iterations are too few or too uneven to compare, {_DELAYS_ONLY}" if uneven else ""


def _time_increase(arbiter: Arbiter) -> float | None:
    """Where iterations cannot be compared, every wake-up delay is taken to have lengthened the run."""
    accounts, guard = arbiter.accounts, arbiter.guard
    if guard.compares or guard.slowdown is None or not accounts.training_ns:
        return guard.time_increase
    return accounts.late_ns / accounts.training_ns


def _of_task(task: SideTask) -> TaskSnapshot:
    suspension, gates, ended = task.suspension, task.suspension.gates, task.phase is Phase.ENDED
    gate = suspension.reported_gate
    elapsed_ns, steps, harvested_ns = task.usage.recent()
    # Under the launch gate, the step gate's own clock runs through the pauses.
    step_ns = (
        harvested_ns // steps if gate is Gate.LAUNCH and steps > 0 else gates.progress(ReportWord.STEP_NS)
    )
    return TaskSnapshot(
        owner=task.spec.owner,
        name=task.spec.name,
        state=_state(task).name,
        interface=Interface.ITERATIVE if gates.has_stepped else Interface.IMPERATIVE,
        gate=gate,
        message=_message(task, gate),
        steps=gates.progress(ReportWord.STEPS),
        checkpointed_steps=gates.progress(ReportWord.CHECKPOINTED_STEPS),
        steps_per_second=steps / elapsed_ns * 1e9 if steps > 0 and not ended else 0.0,
        step_seconds=step_ns / 1e9 or None,
        harvested_seconds=suspension.harvested_ns / 1e9,
        overruns=suspension.overruns.count,
        quota_bytes=task.spec.memory_bytes,
        memory_bytes=task.usage.memory_bytes,
        peak_memory_bytes=task.usage.peak_memory_bytes,
        eviction=task.eviction,
        ended=ended,
        start=gates.start,
        loaded_steps=gates.progress(ReportWord.LOADED_STEPS),
        total_steps=gates.progress(ReportWord.TOTAL_STEPS),
        parked=None if ended else task.parking.reason,
        parks=task.parking.parks,
        parked_bytes=task.parking.parked_bytes,
        cannot_park=task.last_obstacle or task.parking.obstacle,
        quota_ceiling_bytes=task.parking.ceiling_bytes,
    )


def _state(task: SideTask) -> State:
    """The task's state in the paper's terms, which status uses."""
    suspension = task.suspension
    if task.phase is Phase.ENDED:
        return State.STOPPED
    if suspension.gates.pids(Gate.STEP):
        reported = State(min(suspension.gates.most(Gate.STEP, ReportWord.STATE), State.STOPPED))
        if reported not in (State.PAUSED, State.RUNNING):
            return reported
    elif not suspension.started:
        return State.SUBMITTED if task.phase is Phase.PENDING else State.CREATED
    return State.PAUSED if suspension.grant is None else State.RUNNING


def _message(task: SideTask, gate: Gate) -> str:
    suspension = task.suspension
    if task.killed_saving_after_ns is not None:
        return out_of_time(task.killed_saving_after_ns)
    if suspension.gates.progress(ReportWord.FAILED_CHECKPOINTS):
        return "its latest checkpoint failed, so its work since the one before is at risk; see its log"
    if whole := whole_graphs.explanation(suspension.gates.most(Gate.LAUNCH, ReportWord.UNSPLIT)):
        return whole
    return _UNGATED if gate is Gate.FREEZER and suspension.stops_late and suspension.started else ""
