"""A side task's attempts, in order, from its status and the pods that are left. Pure logic."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.matching import main_container
from freeride_api.task import EndedAttempt, SideTask

_NOT_YET = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Attempt:
    """One pod of a task, which may be gone."""

    pod: str
    index: int
    container: str = ""  # the main one, if the pod is there and that has started
    running: bool = False
    ending: EndedAttempt | None = None  # if it failed or was evicted, and status still lists it
    exit_code: int | None = None
    ended_at: datetime = _NOT_YET
    in_bubbles: bool = True  # or else its log has lines of progress


def of_task(task: SideTask, pods: Sequence[Json]) -> list[Attempt]:
    """Those that have ended come first. A pod that has yet to start is none."""
    endings = {each.pod: each for each in task.status.ended_attempts}
    found = {
        pod: Attempt(pod, each.index, ending=each, ended_at=each.ended_at) for pod, each in endings.items()
    }
    for pod in pods:
        metadata, container = pod["metadata"], main_container(pod)
        states = {each["name"]: each.get("state", {}) for each in pod["status"].get("containerStatuses", ())}
        state, index = states.get(container, {}), metadata.get("labels", {}).get(names.INDEX_LABEL, "")
        is_own = any(owner["uid"] == task.metadata.uid for owner in metadata.get("ownerReferences", ()))
        if is_own and index.isdecimal() and ("running" in state or "terminated" in state):
            name, ended = metadata["name"], state.get("terminated", {})
            at = datetime.fromisoformat(ended["finishedAt"]) if ended.get("finishedAt") else _NOT_YET
            at = endings[name].ended_at if name in endings else at
            in_bubbles = names.PLACEMENT_ANNOTATION in metadata.get("annotations", {})
            found[name] = Attempt(
                name,
                int(index),
                container,
                not ended,
                endings.get(name),
                ended.get("exitCode"),
                at,
                in_bubbles,
            )
    return sorted(found.values(), key=lambda each: (each.ended_at, each.index))
