"""A local run's report, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from freeride.pages import Start
from freeride_api.quantity import format_bytes
from freeride_api.savings import Prices
from freeride_api.states import DeviceState, Unharvested
from freeride_cli.formats import overhead, percent, rise

Json = dict[str, Any]

_MOST_INDEXES = 10


def show(console: Console, report: Json, advice: str) -> None:
    """`advice` is for a run without bubbles."""
    devices = report["devices"]
    several = len({device["trainer"] for device in devices}) > 1
    sentences = []
    if not devices and report["exit_status"] not in (126, 127):  # or it never started
        sentences.append(f"FreeRide saw no bubbles. {advice}")
    if measured := [device for device in devices if device["training_seconds"]]:
        console.print(_table(measured, several))
        sentences += [*_totals(report), *_gaps(report, measured, several)]
    for device in devices:
        if device["state"] == DeviceState.WARMING_UP:
            early = "the trainer ended before its bubbles and memory were learned, so no offer is known"
            sentences.append(f"{_title(device, several).capitalize()}: {early}.")
        elif device["message"]:
            sentences.append(f"{_title(device, several).capitalize()}: {device['message']}.")
    for sentence in filter(None, [*sentences, *_tasks(report)]):
        console.print(Text(sentence), soft_wrap=True)


def _title(device: Json, several: bool) -> str:
    return f"device {device['index']}" + (f" under trainer {device['trainer']}" if several else "")


def _table(devices: Sequence[Json], several: bool) -> Table:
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
    table = Table(*["Trainer"] * several, *headers, caption=caption, box=None, collapse_padding=True)
    for device in devices:
        parts = [device["harvested_seconds"], *(device["unharvested_seconds"][why] for why in Unharvested)]
        table.add_row(
            *[str(device["trainer"])] * several,
            str(device["index"]),
            ",".join(map(str, device["stages"])) or "-",
            percent(device["bubble_share"], 0),
            "unknown" if device["state"] == DeviceState.WARMING_UP else format_bytes(device["offered_bytes"]),
            *(percent(part / (sum(parts) or 1), 0) for part in parts),
            "unknown" if device["slowdown"] is None else rise(device["slowdown"]),
        )
    return table


def _totals(report: Json) -> Iterator[str]:
    def total(field: str) -> float:
        return float(sum(device[field] for device in report["devices"]))

    parts: Counter[str] = Counter()
    for device in report["devices"]:
        parts.update(device["overhead_seconds"])
    yield overhead(parts, total("bubble_seconds"))
    if any(
        each["training_seconds"] and each["state"] != DeviceState.WARMING_UP for each in report["devices"]
    ):
        yield f"On offer: {report['device_hours_a_month']:.0f} device-hours a month."
    if recalls := total("recalls"):
        yield f"The trainer waited {total('recall_seconds'):.1f} s for side tasks' memory, {_times(recalls)}."
    if report["cost_saving"] is not None:
        increase, saving = rise(report["time_increase"]), percent(report["cost_saving"])
        yield f"Time increase {increase}; cost saving {saving}, with {Prices(**report['prices'])}."
    for trainer in report["left_out"]:
        yield f"These leave out trainer {trainer}, whose run was too short or too uneven to measure."


def _gaps(report: Json, devices: Sequence[Json], several: bool) -> Iterator[str]:
    """Why figures are missing."""
    if {device["unmeasured"] for device in devices} == {report["unmeasured"]} != {""}:
        yield f"No slowdown or saving is known: {report['unmeasured']}."
        return
    for why in dict.fromkeys(device["unmeasured"] for device in devices if device["unmeasured"]):
        which = ", ".join(_title(device, several) for device in devices if device["unmeasured"] == why)
        yield f"No slowdown is known for {which}: {why}."
    if report["unmeasured"]:
        yield f"No time increase or saving is known: {report['unmeasured']}."


def _tasks(report: Json) -> Iterator[str]:
    manifests = {each["name"]: each for each in report["manifests"]}
    for name in dict.fromkeys(side["task"] for side in report["side_tasks"]):
        sides = [side for side in report["side_tasks"] if side["task"] == name]
        manifest = manifests.get(name)
        if manifest and manifest["completions"] > 1:
            yield from _sweep(manifest, sides)
        else:
            yield from _side(sides[0])
        if manifest and any(side["attempts"] for side in sides):
            yield f"  Logs are in {manifest['logs']}."


def _sweep(manifest: Json, sides: Sequence[Json]) -> Iterator[str]:
    counts = f"{manifest['succeeded']} of {manifest['completions']} indexes succeeded"
    counts += (
        f" ({manifest['completed_indexes']})"
        if manifest["outcome"] != "Succeeded" and manifest["succeeded"]
        else ""
    )
    if manifest["failed_indexes"] and not manifest["message"]:
        counts += f"; failed: {manifest['failed_indexes']}"
    time = _time(sides) + (", summed over its indexes" if len(sides) > 1 else "")
    yield f"{manifest['name']}: {manifest['outcome']} after {time}: {manifest['message'] or counts}"
    others = [side for side in sides if side["outcome"] != "Succeeded"]
    # One that has only just had its turn has nothing to tell, unless nothing could start.
    others = [side for side in others if side["outcome"] != "NotStarted" or side is sides[0]]
    for side in others[:_MOST_INDEXES]:
        yield from (f"  {line}" for line in _side(side))
    if len(others) > _MOST_INDEXES:
        yield f"  And {len(others) - _MOST_INDEXES} more, which --report lists."


def _side(side: Json) -> Iterator[str]:
    attempts = side["attempts"]
    reason = f": {side['message']}" if side["message"] else ""
    yield f"{side['name']}: {side['outcome']} after {_time([side])}{reason}"
    if attempts and (beginning := _beginning(attempts[0])):
        yield f"  {beginning}"
    if parks := sum(attempt["parks"] for attempt in attempts):
        yield f"  It was parked {_times(parks)}."
    if side["outcome"] == "Evicted" and attempts[-1]["total_steps"]:
        yield f"  It had done {attempts[-1]['steps']} of {attempts[-1]['total_steps']} steps."
    if side["kept"]:
        yield f"  {side['kept']}"


def _time(sides: Sequence[Json]) -> str:
    bubbles, after = (sum(side[field] for side in sides) for field in ("bubble_seconds", "after_seconds"))
    return f"{bubbles:.1f} s of bubbles" + (f" and {after:.1f} s without the trainer" if after else "")


def _times(count: float) -> str:
    return "once" if count == 1 else f"{count:.0f} times"


def _beginning(attempt: Json) -> str:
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
