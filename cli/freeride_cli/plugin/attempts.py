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
            found[name] = Attempt(
                name, int(index), container, not ended, endings.get(name), ended.get("exitCode"), at
            )
    return sorted(found.values(), key=lambda each: (each.ended_at, each.index))


def unseen(shown: str, end: str) -> str:
    """What the kept `end` of a log adds to the text that was `shown` of it. Either may begin in mid-line."""
    if end.rstrip("\n") in shown:
        return ""
    if shown and f"\n{shown}" in end:  # as after --tail
        return end.rpartition(f"\n{shown}")[2]
    overlaps = (size for size in range(min(len(end), len(shown)), 0, -1) if shown.endswith(end[:size]))
    return end[next(overlaps, 0) :]
