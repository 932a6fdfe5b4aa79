"""Checks statuses against the operator and the pods. Without the operator, a status stays as it last was."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from freeride_api import names
from freeride_api.fields import Json, RunStatus
from freeride_api.job import PipelineTrainingJob
from freeride_api.matching import main_container
from freeride_api.names import ConditionType, Phase
from freeride_api.task import SideTask
from freeride_cli.plugin.kubectl import ForbiddenError, Kubectl

_OPERATOR = "app.kubernetes.io/name=freeride,app.kubernetes.io/component=operator"
_ENDED = {"status": "False", "reason": "PodsEnded", "message": "the operator has not recorded why"}


@dataclass(frozen=True)
class Reading:
    """Jobs and side tasks, of which none passes for running if its pods have ended."""

    jobs: Sequence[PipelineTrainingJob]
    tasks: Sequence[SideTask]
    warnings: tuple[str, ...] = ()


def checked(
    kubectl: Kubectl, namespace: str | None, jobs: Sequence[PipelineTrainingJob], tasks: Sequence[SideTask]
) -> Reading:
    operators = _pods(kubectl, None, _OPERATOR)
    if operators and any(map(_is_ready, operators)):
        return Reading(jobs, tasks)
    warnings = []
    if operators is not None:
        warnings.append(
            "the operator is not running, so statuses are out of date, and nothing is started, restarted"
            " or placed; run `kubectl freeride doctor`"
        )
    if Phase.RUNNING not in {job.status.phase for job in jobs} | {task.status.phase for task in tasks}:
        return Reading(jobs, tasks, tuple(warnings))
    trainers, side_pods = (_pods(kubectl, namespace, label) for label in (names.JOB_LABEL, names.TASK_LABEL))
    if trainers is None or side_pods is None:
        unchecked = "these statuses may be out of date: checking them needs the right to list pods"
        return Reading(jobs, tasks, tuple(warnings or [unchecked]))
    live = {_key(pod) for pod in (*trainers, *side_pods) if not _has_ended(pod)}
    reading = [_job(job, live) for job in jobs], [_task(task, live) for task in tasks]
    if reading != (list(jobs), list(tasks)) and not warnings:
        warnings.append("pods have ended that a status has as running; if this lasts, the operator is down")
    return Reading(*reading, tuple(warnings))


def _pods(kubectl: Kubectl, namespace: str | None, labels: str) -> list[Json] | None:
    """None if the user may not list them."""
    scope = f"namespaces/{quote(namespace, safe='')}/" if namespace else ""
    try:
        return kubectl.items(f"/api/v1/{scope}pods?labelSelector={quote(labels, safe='')}")
    except ForbiddenError:
        return None


def _key(pod: Json) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


def _is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def _has_ended(pod: Json) -> bool:
    states = {each["name"]: each.get("state", {}) for each in pod["status"].get("containerStatuses", ())}
    finished = pod["status"].get("phase") in ("Succeeded", "Failed")
    return finished or "terminated" in states.get(main_container(pod), {})


def _job(job: PipelineTrainingJob, live: Container[tuple[str, str]]) -> PipelineTrainingJob:
    running = [worker.pod for worker in job.status.workers if worker.phase == "Running"]
    if job.status.phase != Phase.RUNNING or all((job.metadata.namespace, pod) in live for pod in running):
        return job
    return job.but(status=_unknown(job.status).but(stages=()))


def _task(task: SideTask, live: Container[tuple[str, str]]) -> SideTask:
    status, namespace = task.status, task.metadata.namespace
    left = tuple(each for each in status.placements if not each.pod_uid or (namespace, each.pod) in live)
    if status.phase != Phase.RUNNING or left == status.placements:
        return task
    rate = sum(each.steps_per_second for each in left)
    status = status.but(placements=left, steps_per_second=rate, time_left_seconds=None, time_left=None)
    return task.but(status=status if left else _unknown(status))


def _unknown(status: RunStatus) -> RunStatus:
    shown = (ConditionType.RUNNING, ConditionType.HARVESTING)
    conditions = tuple(each.but(**_ENDED) for each in status.conditions if each.type in shown)
    return status.but(phase="Unknown", conditions=conditions)
