"""What each job offers, what was gained and paid, and what each side task does."""

from collections.abc import Callable, Iterator, Sequence

from rich.console import Group, RenderableType

from freeride_api.fields import Json
from freeride_api.job import PipelineTrainingJob
from freeride_api.names import ConditionType, Phase
from freeride_api.quantity import format_bytes
from freeride_api.savings import HOURS_A_MONTH
from freeride_api.task import SideTask
from freeride_api.time_left import format_seconds
from freeride_cli.formats import duration, overhead, percent, rise
from freeride_cli.plugin import display, freshness, resources
from freeride_cli.plugin.explain import summary
from freeride_cli.plugin.kubectl import Kubectl


def read(kubectl: Kubectl, namespace: str | None) -> Json:
    jobs, tasks = resources.jobs(kubectl, namespace), resources.tasks(kubectl, namespace)
    reading = freshness.checked(kubectl, namespace, jobs, tasks)
    return build(reading.jobs, reading.tasks, reading.warnings)


def build(
    jobs: Sequence[PipelineTrainingJob], tasks: Sequence[SideTask], warnings: Sequence[str] = ()
) -> Json:
    return {"jobs": list(map(_job, jobs)), "sideTasks": list(map(_task, tasks)), "warnings": list(warnings)}


def _job(job: PipelineTrainingJob) -> Json:
    status, harvesting = job.status, job.status.condition(ConditionType.HARVESTING)
    # A finished job keeps its stages as a record, but offers nothing.
    # One that is still learning has seen too little to tell.
    share = sum(stage.bubble_share for stage in status.stages if stage.state not in ("Free", "WarmingUp"))
    return {
        "namespace": job.metadata.namespace,
        "name": job.metadata.name,
        "phase": status.phase,
        "harvesting": status.holds(ConditionType.HARVESTING),
        "reason": harvesting and harvesting.reason,
        "message": harvesting and harvesting.message,
        "maxSlowdown": job.spec.harvest.max_slowdown_percent / 100,
        "deviceHoursAMonth": round(share * HOURS_A_MONTH, 1),
        "savings": status.savings and status.savings.to_json(),
        "stages": [stage.to_json() for stage in status.stages],
    }


def _task(task: SideTask) -> Json:
    return {
        **summary(task),
        "steps": task.status.steps,
        "stepsPerSecond": task.status.steps_per_second,
        "evictions": task.status.evictions,
        "placements": [placement.to_json() for placement in task.status.placements],
    }


def render(report: Json, namespace: str | None) -> Group:
    where = f"namespace {namespace}" if namespace else "any namespace"
    parts: list[RenderableType] = [*display.warnings(report["warnings"])]
    parts += [part for job in report["jobs"] for part in _render_job(job)]
    if not report["jobs"]:
        parts.append(display.text(f"No training jobs in {where}."))
    if not report["sideTasks"]:
        return Group(*parts, display.text(f"No side tasks in {where}."))
    headers = (
        "SIDE TASK",
        "PHASE",
        "REASON",
        "DONE",
        "LEFT",
        "FREE/PAID",
        "STEPS",
        "STEPS/S",
        "EVICTIONS",
        "WHERE",
    )
    notes = (display.text(note) for task in report["sideTasks"] for note in _task_notes(task))
    return Group(*parts, display.table(headers, map(_task_row, report["sideTasks"])), *notes)


def _render_job(job: Json) -> Iterator[RenderableType]:
    yield display.text(f"Job {job['namespace']}/{job['name']}: {job['phase'] or 'Pending'}", "bold")
    has_ended = job["phase"] in (Phase.COMPLETE, Phase.FAILED)
    if job["reason"] and not job["harvesting"] and not has_ended:
        yield display.text(f"Not harvested, {job['reason']}: {job['message']}")
    elif job["harvesting"] and (caveats := (job["message"] or "").partition("; ")[2]):
        yield display.text(f"Note: {caveats}.")
    if job["stages"]:
        headers = ("STAGE", "NODE", "STATE", "BUBBLES", "LONGEST", "FREE/OFFERED", "TASKS", "SLOWDOWN")
        yield display.table(headers, map(_stage_row, job["stages"]))
    if job["deviceHoursAMonth"]:
        yield display.text(f"On offer: {job['deviceHoursAMonth']:.0f} device-hours a month.")
    if (savings := job["savings"]) and savings["harvestedSeconds"]:
        gained, offered = savings["harvestedSeconds"], savings["bubbleSeconds"]
        yield display.text(
            f"Gained: {duration(gained)} of device time, from {duration(offered)} of bubbles;"
            f" cost saving {_measured(savings.get('costSaving'), percent)}."
        )
        paid = f"time increase {_measured(savings.get('timeIncrease'), rise)}"
        if late_seconds := savings.get("wakeUpDelaySeconds"):
            paid += f"; wake-up delays {duration(late_seconds)}"
        yield display.text(f"Paid: {paid}; budget {job['maxSlowdown'] * 100:.6g}%.")
        if savings.get("timeIncrease") is None:
            tense = "were" if has_ended else "are, so far,"
            yield display.text(f"Its iterations {tense} too few or too uneven to show what side work costs.")
        if parts := overhead(savings.get("overheadSeconds", {}), offered):
            yield display.text(parts)
    yield ""


def _stage_row(stage: Json) -> Sequence[object]:
    longest = max(stage["bubbles"], key=lambda bubble: bubble["seconds"], default=None)
    return (
        display.stages(stage["stages"]),
        stage["node"],
        stage["state"],
        percent(stage["bubbleShare"], 0),
        longest and f"{longest['seconds'] * 1000:.0f} ms {longest['kind']}",
        f"{format_bytes(stage['freeBytes'])}/{format_bytes(stage['offeredBytes'])}",
        stage["sideTasks"],
        rise(stage.get("slowdown")),
    )


def _task_row(task: Json) -> Sequence[object]:
    return (
        f"{task['namespace']}/{task['name']}",
        task["phase"],
        task["reason"],
        _done(task),
        format_seconds(task["timeLeftSeconds"]) if task["timeLeftSeconds"] else None,
        "/".join(format_seconds(task[key]) for key in ("freeSeconds", "paidSeconds")),
        task["steps"],
        f"{task['stepsPerSecond']:.1f}",
        task["evictions"],
        "; ".join(map(_where, task["placements"])),
    )


def _done(task: Json) -> str | None:
    indexes: str | None = task["completed"]
    if task["progress"] is None:
        return indexes
    return percent(task["progress"], 0) + (f" ({indexes})" if indexes and not indexes.endswith("/1") else "")


def _task_notes(task: Json) -> Iterator[str]:
    if task["failedIndexes"]:
        yield f"{task['name']}: failed indexes: {task['failedIndexes']}."
    if (on_time := task["onTime"]) and on_time["status"] != "True":
        yield f"{task['name']}: {on_time['reason']}: {on_time['message']}."


def _where(placement: Json) -> str:
    if placement["ownDevice"]:
        return f"own device on {placement['node']}" if placement["node"] else "own device, not yet scheduled"
    stages = display.stages(placement["stages"])  # a trainer that marks its own bubbles may name none
    place = f"stage {stages}" if stages else f"on {placement['node']}"
    return f"{placement['job']} {place}" + (" (parked)" if "parked" in placement else "")


def _measured(fraction: float | None, show: Callable[[float], str]) -> str:
    return "unknown" if fraction is None else show(fraction)
