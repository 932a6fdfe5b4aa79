"""What a local run gained and cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from freeride.pages import Start
from freeride_api.quantity import format_bytes
from freeride_api.savings import HOURS_A_MONTH, Prices, cost_saving
from freeride_api.states import Unharvested
from freeride_cli.formats import overhead, percent, rise
from freeride_cli.local.launcher import Side
from freeride_sidecar.model import DeviceSnapshot

FORMAT = 1


def build(
    backend: str, status: int, devices: Sequence[DeviceSnapshot], sides: Sequence[Side], prices: Prices
) -> dict[str, Any]:
    increases = [device.time_increase for device in devices if device.time_increase is not None]
    increase = max(increases, default=None)
    saving = None
    if increase is not None:
        saving = cost_saving(
            prices,
            side_seconds=sum(device.harvested_seconds for device in devices),
            device_seconds=sum(device.training_seconds for device in devices),
            time_increase=increase,
        )
    return {
        "format": FORMAT,
        "backend": backend,
        "exit_status": status,
        "time_increase": increase,
        "cost_saving": saving,
        "prices": asdict(prices),
        "device_hours_a_month": sum(device.bubble_share for device in devices) * HOURS_A_MONTH,
        "devices": [
            {
                k: v
                for k, v in asdict(device).items()
                if k not in ("tasks", "owner", "resume_latencies_seconds")
            }
            for device in devices
        ],
        "side_tasks": [
            {
                **{
                    k: getattr(side, k)
                    for k in ("name", "command", "outcome", "message", "exit_status", "device", "kept")
                },
                "attempts": [asdict(attempt) for attempt in side.attempts],
            }
            for side in sides
        ],
    }


def show(console: Console, report: dict[str, Any], advice: str) -> None:
    """`advice` is for a run without bubbles."""
    if not report["devices"] and report["exit_status"] not in (126, 127):  # or it never started
        console.print(Text(f"FreeRide saw no bubbles. {advice}"))
    measured = [device for device in report["devices"] if device["training_seconds"]]
    if measured:
        console.print(_table(measured))
        for sentence in filter(None, _totals(report)):
            console.print(Text(sentence))
    for device in report["devices"]:
        if device["message"]:
            console.print(Text(f"Device {device['index']}: {device['message']}."))
    for side in report["side_tasks"]:
        seconds = sum(attempt["harvested_seconds"] for attempt in side["attempts"])
        reason = f": {side['message']}" if side["message"] else ""
        console.print(Text(f"{side['name']}: {side['outcome']} after {seconds:.1f} s of bubbles{reason}"))
        if side["attempts"] and (beginning := _beginning(side["attempts"][0])):
            console.print(Text(f"  {beginning}"))
        if side["kept"]:
            console.print(Text(f"  {side['kept']}"))


def _table(devices: Sequence[dict[str, Any]]) -> Table:
    headers = (
        "Device",
        "Stage",
        "Bubbles",
        "Offered",
        "Used",
        "Too short",
        "No task",
        "Overhead",
        "Slowdown",
    )
    caption = "Used, too short, no task and overhead are parts of the bubble time."
    table = Table(*headers, caption=caption, box=None, collapse_padding=True)
    for device in devices:
        parts = [device["harvested_seconds"], *(device["unharvested_seconds"][why] for why in Unharvested)]
        table.add_row(
            str(device["index"]),
            ",".join(map(str, device["stages"])) or "-",
            percent(device["bubble_share"], 0),
            format_bytes(device["offered_bytes"]),
            *(percent(part / (sum(parts) or 1), 0) for part in parts),
            rise(device["slowdown"]),
        )
    return table


def _totals(report: dict[str, Any]) -> Iterator[str]:
    def total(field: str) -> float:
        return float(sum(device[field] for device in report["devices"]))

    parts: Counter[str] = Counter()
    for device in report["devices"]:
        parts.update(device["overhead_seconds"])
    yield overhead(parts, total("bubble_seconds"))
    yield f"On offer: {report['device_hours_a_month']:.0f} device-hours a month."
    if report["cost_saving"] is not None:
        increase, saving = rise(report["time_increase"]), percent(report["cost_saving"])
        yield f"Time increase {increase}; cost saving {saving}, with {Prices(**report['prices'])}."
    elif total("harvested_seconds"):
        yield "The run was too short or too uneven to measure a time increase, and so a saving."


def _beginning(attempt: dict[str, Any]) -> str:
    """What a task's first attempt made of the checkpoints that earlier runs had left."""
    resumed = f"It resumed after step {attempt['loaded_steps']}, from"
    return {
        Start.RESUMED.name: f"{resumed} an earlier run's checkpoint.",
        Start.RESUMED_CHANGED.name: f"{resumed} the checkpoint of a task that differs, as asked.",
        Start.RESUMED_UNOWNED.name: f"{resumed} a checkpoint that does not say whose it is.",
        Start.OTHER_WORK.name: "It started afresh: the checkpoint is other work's, "
        "or an input has changed; see --resume-changed.",
        Start.FINISHED.name: "It started afresh: its checkpoint is of a run that finished.",
        Start.OUTPUT_LOST.name: "It started afresh: a result file has lost what its checkpoint counts.",
    }.get(attempt["start"], "")
