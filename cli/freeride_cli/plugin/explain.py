"""Why a side task is where it is, in the operator's own words."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from freeride_api.fields import Json
from freeride_api.names import ConditionType, Phase, Reason
from freeride_api.quantity import format_bytes
from freeride_api.task import SideTask
from freeride_api.time_left import format_seconds
from freeride_cli.formats import duration, percent
from freeride_cli.plugin import display

# The first of these that a task has tells the most.
_TELLING = (
    (ConditionType.FAILED, "True"),
    (ConditionType.COMPLETE, "True"),
    (ConditionType.SUSPENDED, "True"),
    (ConditionType.STALLED, "True"),
    (ConditionType.PLACED, "False"),
    (ConditionType.RUNNING, "False"),
    (ConditionType.RUNNING, "True"),
    (ConditionType.PLACED, "True"),
)


def verdict(task: SideTask) -> tuple[str | None, str]:
    for kind, status in _TELLING:
        condition = task.status.condition(kind)
        if condition and condition.status == status:
            return condition.reason, condition.message
    return None, "the operator has not seen it yet; if this lasts, run `kubectl freeride doctor`"


def summary(task: SideTask) -> Json:
    (reason, message), status = verdict(task), task.status
    on_time = status.condition(ConditionType.ON_TIME)
    return {
        "namespace": task.metadata.namespace,
        "name": task.metadata.name,
        "phase": task.status.phase,
        "reason": reason,
        "message": message,
        "progress": None if status.progress_percent is None else status.progress_percent / 100,
        "timeLeftSeconds": status.time_left_seconds,
        "freeSeconds": status.free_seconds,
        "paidSeconds": status.paid_seconds,
        "completed": status.completed,
        "failedIndexes": status.failed_indexes,
        "finishBy": status.to_json().get("finishBy"),
        "onTime": on_time and on_time.to_json(),
    }


def build(task: SideTask, warnings: Sequence[str] = ()) -> Json:
    return {
        **summary(task),
        "obstacles": [each.to_json() for each in task.status.obstacles],
        "placements": [each.to_json() for each in task.status.placements],
        "retries": [each.to_json() for each in task.status.retries],
        "warnings": list(warnings),
    }


def render(report: Json) -> Group:
    parts: list[RenderableType] = [
        *display.warnings(report["warnings"]),
        display.text(
            f"Side task {report['namespace']}/{report['name']}: {report['phase'] or 'Pending'}", "bold"
        ),
        display.text(": ".join(filter(None, (report["reason"], report["message"])))),
        *map(display.text, _standing(report)),
    ]
    if report["placements"]:
        rows = (
            (
                each["pod"],
                each["node"],
                "its own" if each["ownDevice"] else each["device"],
                "Parked" if "parked" in each else each["state"],
                f"{each['steps']}/{each['totalSteps']}" if each["totalSteps"] else each["steps"],
                None if each["ownDevice"] else format_bytes(each["quotaBytes"]),
                _note(each),
            )
            for each in report["placements"]
        )
        parts += ["", display.table(("POD", "NODE", "DEVICE", "STATE", "STEPS", "QUOTA", "NOTE"), rows)]
    tables = {
        "obstacles": {
            "NODE": "node",
            "DEVICE": "device",
            "JOB": "job",
            "REASON": "reason",
            "WHY NOT": "message",
        },
        "retries": {"INDEX": "index", "NOT BEFORE": "notBefore", "REASON": "reason", "LAST POD": "message"},
    }
    for name, columns in tables.items():
        if report[name]:
            cells = ([each[key] for key in columns.values()] for each in report[name])
            parts += ["", display.table(list(columns), cells)]
    return Group(*parts)


def _standing(report: Json) -> Iterator[str]:
    if report["progress"] is not None:
        left = f", {format_seconds(report['timeLeftSeconds'])} left" if report["timeLeftSeconds"] else ""
        yield f"Progress: {percent(report['progress'], 0)}{left}."
    if report["freeSeconds"] or report["paidSeconds"]:
        free, paid = duration(report["freeSeconds"]), duration(report["paidSeconds"])
        yield f"Device time: {free} free, in bubbles; {paid} paid, on devices of its own."
    if on_time := report["onTime"]:
        yield f"To finish by {report['finishBy']}. {on_time['reason']}: {on_time['message']}"
    if report["failedIndexes"]:
        yield f"Failed indexes: {report['failedIndexes']}. `kubectl freeride logs --index` shows why."
    if report["phase"] in (Phase.COMPLETE, Phase.FAILED) and report["reason"] != Reason.INVALID_TEMPLATE:
        yield "It has ended, so no edit runs it again. Delete it and apply it again, or give it a new name."


def _note(placement: Json) -> str:
    said = (placement.get("eviction") or placement.get("parked") or placement)["message"]
    return str(said or (placement["cannotPark"] and f"it cannot be parked: {placement['cannotPark']}"))
