"""What a local run gained and cost, as the JSON of `--report`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from freeride_api.indexes import format_indexes
from freeride_api.savings import HOURS_A_MONTH, Prices, cost_saving
from freeride_cli.local.history import Stint
from freeride_cli.local.sweep import Side, Sweep

FORMAT = 1

_SIDE_FIELDS = (
    "index",
    "outcome",
    "message",
    "exit_status",
    "device",
    "kept",
    "bubble_seconds",
    "after_seconds",
)


def build(
    backend: str, status: int, stints: Sequence[Stint], sweeps: Sequence[Sweep], prices: Prices
) -> dict[str, Any]:
    """`stints` are in the order of their trainers."""
    trainers = [list(own) for _, own in groupby(stints, lambda stint: stint.trainer)]
    increase, saving = _cost(trainers, prices)
    return {
        "format": FORMAT,
        "backend": backend,
        "exit_status": status,
        "time_increase": increase,
        "cost_saving": saving,
        "unmeasured": _why_unmeasured(stints) if saving is None else "",
        "left_out": [own[0].trainer for own in trainers if saving is not None and _increase(own) is None],
        "prices": asdict(prices),
        "device_hours_a_month": _devices_on_offer(stints) * HOURS_A_MONTH,
        "devices": list(map(_device, stints)),
        "side_tasks": [_side(sweep, side) for sweep in sweeps for side in sweep.sides],
        "manifests": [_manifest(sweep) for sweep in sweeps if sweep.task.digest],
    }


def _increase(trainer: Sequence[Stint]) -> float | None:
    """That of its slowest stage. It is 0 where no side task worked."""
    measured = [stint.device.time_increase for stint in trainer if stint.device.time_increase is not None]
    return max(measured, default=None if any(stint.device.harvested_seconds for stint in trainer) else 0)


def _cost(trainers: Sequence[Sequence[Stint]], prices: Prices) -> tuple[float | None, float | None]:
    """The time increase and the saving, over the trainers for which the first is known."""
    known = [
        (stint.device, increase)
        for own in trainers
        if (increase := _increase(own)) is not None
        for stint in own
    ]
    seconds = sum(device.training_seconds for device, _ in known)
    if not seconds or all(device.time_increase is None for device, _ in known):
        return None, None
    increase = sum(each * device.training_seconds for device, each in known) / seconds
    side_seconds = sum(device.harvested_seconds for device, _ in known)
    return increase, cost_saving(
        prices, side_seconds=side_seconds, device_seconds=seconds, time_increase=increase
    )


def _devices_on_offer(stints: Sequence[Stint]) -> float:
    """The devices' bubble shares, added up at each moment of training, and averaged over those moments."""
    learned = [stint for stint in stints if stint.device.training_seconds and not stint.is_learning]
    offered = lasted = 0.0
    for _, group in groupby(learned, lambda stint: stint.trainer):
        own = list(group)
        seconds = max(stint.device.training_seconds for stint in own)
        offered, lasted = (
            offered + seconds * sum(stint.device.bubble_share for stint in own),
            lasted + seconds,
        )
    return offered / lasted if lasted else 0


def _why_unmeasured(stints: Iterable[Stint]) -> str:
    stints = list(stints)
    worked = [stint.device for stint in stints if stint.device.harvested_seconds]
    if worked and (iterations := max(device.iterations for device in worked)):
        return (
            f"the run was too short or too uneven: {iterations} iterations did not show what side work cost"
        )
    if worked:
        return "the trainer has no iterations to compare, and too few of its wake-ups were timed"
    if stints and all(stint.is_learning for stint in stints):
        return "the trainer ended while its bubbles were still being learned"
    return "no side task worked in its bubbles"


def _device(stint: Stint) -> dict[str, Any]:
    hidden = ("tasks", "owner", "resume_latencies_seconds")
    fields = {name: value for name, value in asdict(stint.device).items() if name not in hidden}
    unmeasured = _why_unmeasured([stint]) if stint.device.slowdown is None else ""
    return {"trainer": stint.trainer, **fields, "unmeasured": unmeasured}


def _side(sweep: Sweep, side: Side) -> dict[str, Any]:
    path = sweep.task.log_of(side.index)
    return {
        "name": side.name,
        "task": sweep.task.name,
        "command": sweep.task.command,
        **{name: getattr(side, name) for name in _SIDE_FIELDS},
        "log": path and str(path),
        "attempts": [asdict(attempt) for attempt in side.attempts],
    }


def _manifest(sweep: Sweep) -> dict[str, Any]:
    return {
        "name": sweep.task.name,
        "outcome": "Failed" if sweep.failure else "Unfinished" if sweep.open else "Succeeded",
        "message": sweep.failure,
        "completions": sweep.task.limits.completions,
        "succeeded": len(sweep.succeeded),
        "completed_indexes": format_indexes(sweep.succeeded),
        "failed_indexes": format_indexes(sweep.failed),
        "logs": str(sweep.task.log_dir),
    }
