"""What a side pod is told about its checkpoints, and what the user is told about where it began."""

import hashlib
import json
import math
from pathlib import PurePosixPath

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.names import Reason
from freeride_api.quantity import parse_seconds
from freeride_api.states import Start
from freeride_api.task import CHECKPOINT_SHARE, Placement, SideTask
from freeride_operator.objects.templates import containers_of
from freeride_operator.tasks.view import TaskDraft

_DEFAULT_GRACE_SECONDS = 30
# Of a container: what it runs, and on what. Its resources and its node change no result.
_WORK = ("image", "command", "args", "workingDir", "env", "envFrom", "volumeMounts")
_STARTS = {
    Start.RESUMED: (Reason.RESUMED_FROM_CHECKPOINT, "resumed from its checkpoint of {steps} steps"),
    Start.RESUMED_CHANGED: (
        Reason.RESUMED_FROM_CHECKPOINT,
        "resumed from an earlier version's checkpoint of {steps} steps, as checkpoint.resumeChanged asks",
    ),
    Start.RESUMED_UNOWNED: (
        Reason.RESUMED_UNVERIFIED,
        "resumed from a checkpoint of {steps} steps that does not say whose it is;"
        " if it is other work's, use another checkpoint.path",
    ),
    Start.OTHER_WORK: (
        Reason.STARTED_AFRESH,
        "started afresh, since the checkpoints in its folder are of other work; its log says what differs,"
        " and checkpoint.resumeChanged lets a changed task resume",
    ),
    Start.FINISHED: (Reason.STARTED_AFRESH, "started afresh, since its checkpoint is of a run that finished"),
    Start.OUTPUT_LOST: (
        Reason.STARTED_AFRESH,
        "started afresh, since a result file no longer holds what its checkpoint counts;"
        " keep results on a volume",
    ),
}


def environment_of(task: SideTask, index: int) -> dict[str, str]:
    if (checkpoint := task.spec.checkpoint) is None:
        return {}
    return {
        names.CHECKPOINT_DIR_ENV: str(PurePosixPath(checkpoint.path, task.metadata.name, str(index))),
        names.CHECKPOINT_INTERVAL_ENV: f"{parse_seconds(checkpoint.interval):g}",
        names.TASK_DIGEST_ENV: _digest_of(task),
        names.TASK_UID_ENV: task.metadata.uid,
    } | ({names.RESUME_CHANGED_ENV: "1"} if checkpoint.resume_changed else {})


def wanted_grace_seconds(task: SideTask, pod_spec: Json) -> int:
    """Its pods' `terminationGracePeriodSeconds`, before the chart's cap."""
    if task.spec.checkpoint and task.spec.checkpoint.grace:
        return math.ceil(parse_seconds(task.spec.checkpoint.grace) / CHECKPOINT_SHARE)
    theirs: int | None = pod_spec.get("terminationGracePeriodSeconds")
    return _DEFAULT_GRACE_SECONDS if theirs is None else theirs


def warn_of_capped_grace(draft: TaskDraft) -> None:
    """Once for each version of the spec."""
    task, most = draft.task, draft.settings.side_grace_seconds
    if task.spec.checkpoint is None or task.status.observed_generation == task.metadata.generation:
        return
    wanted = wanted_grace_seconds(task, task.spec.template["spec"])
    if wanted > most:
        draft.event(
            Reason.GRACE_CAPPED,
            f"it asks for {wanted * CHECKPOINT_SHARE:.0f} s to save and gets {most * CHECKPOINT_SHARE:.0f} s;"
            f" an admin can raise the chart's sideTasks.maxGraceSeconds to {wanted}",
        )


def started_afresh(placement: Placement) -> bool:
    return placement.start in (Start.OTHER_WORK, Start.FINISHED, Start.OUTPUT_LOST)


def announce_start(draft: TaskDraft, before: Placement, after: Placement) -> None:
    """Says where a pod began, once its sidecar has reported that. Each loop of a pod may have its own."""
    if after.start in _STARTS and (before.start, before.loaded_steps) != (after.start, after.loaded_steps):
        reason, words = _STARTS[after.start]
        draft.event(reason, f"index {after.index} {words.format(steps=after.loaded_steps)} (pod {after.pod})")


def _digest_of(task: SideTask) -> str:
    """The same for a task that is applied again, and different for one that computes something else."""
    template = dict(task.spec.template)
    spec = template["spec"]
    work = [[container.get(field) or None for field in _WORK] for container in containers_of(spec)]
    # The number of indexes decides each one's share of the data.
    text = json.dumps(
        [task.metadata.namespace, task.spec.completions, work, spec.get("volumes") or None], sort_keys=True
    )
    for kind in ("labels", "annotations"):
        if f'"metadata.{kind}' in text:  # by the downward API
            text += json.dumps(template.get("metadata", {}).get(kind), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
