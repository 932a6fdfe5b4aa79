"""Why a side task is where it is, in the operator's own words."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from freeride_api.fields import Json
from freeride_api.names import ConditionType
from freeride_api.quantity import format_bytes
from freeride_api.task import SideTask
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
    reason, message = verdict(task)
    return {
        "namespace": task.metadata.namespace,
        "name": task.metadata.name,
        "phase": task.status.phase,
        "reason": reason,
        "message": message,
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
    ]
    if report["placements"]:
        rows = (
            (
                *(each[key] for key in ("pod", "node", "device", "state", "steps")),
                format_bytes(each["quotaBytes"]),
                each.get("eviction", each)["message"],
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
