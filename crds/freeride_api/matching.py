"""Which job or side task a pod belongs to. The operator and the sidecar must agree, so both ask here."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from freeride_api import names
from freeride_api.job import PipelineTrainingJob

# The API server takes any text as an owner's name, and the sidecar puts that name in a request's path.
_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")


@dataclass(frozen=True, slots=True)
class Owner:
    """A job or side task, as an owner reference names it."""

    kind: str
    name: str
    uid: str


def owner_of(metadata: Mapping[str, Any]) -> Owner | None:
    """The resource of ours that an object names as its controller. A claim, which anyone could make."""
    for reference in metadata.get("ownerReferences") or ():
        ours = reference["apiVersion"].startswith(f"{names.GROUP}/") and _NAME.fullmatch(reference["name"])
        if ours and reference.get("controller"):
            return Owner(reference["kind"], reference["name"], reference["uid"])
    return None


def main_container(pod: Mapping[str, Any]) -> str:
    """The name of the container that does a pod's work. Webhooks may put others before it.

    It is the one with the device or the link, which unlike an annotation cannot be changed afterwards.
    """
    containers = pod["spec"]["containers"]
    for container in containers:
        limits = (container.get("resources") or {}).get("limits") or ()
        if any(names.is_gpu_resource(name) or name.startswith(f"{names.GROUP}/") for name in limits):
            return str(container["name"])
    annotations = pod["metadata"].get("annotations") or {}
    present = [each["name"] for each in containers]
    candidates = [
        annotations.get(names.MAIN_CONTAINER_ANNOTATION),
        *(each["name"] for each in containers if (each.get("resources") or {}).get("claims")),
        annotations.get(names.DEFAULT_CONTAINER_ANNOTATION),
    ]
    return str(next((name for name in candidates if name in present), present[0]))


def job_of(
    namespace: str, labels: Mapping[str, str], owner: Owner | None, jobs: Iterable[PipelineTrainingJob]
) -> PipelineTrainingJob | None:
    """The job that created a pod, or else the oldest whose selector matches it. A side pod has none."""
    nearby = (job for job in jobs if job.metadata.namespace == namespace)
    if owner is not None:
        return next((job for job in nearby if job.metadata.uid == owner.uid), None)
    return min(
        (job for job in nearby if job.spec.selector is not None and job.spec.selector.matches(labels)),
        key=lambda job: (job.metadata.creation_timestamp, job.metadata.name),
        default=None,
    )
