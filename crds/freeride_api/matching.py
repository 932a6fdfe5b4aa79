"""Which job or side task a pod belongs to. The operator and the sidecar must agree, so both ask here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from freeride_api import names
from freeride_api.job import PipelineTrainingJob


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    name: str
    uid: str


def owner_of(metadata: Mapping[str, Any]) -> Owner | None:
    """The resource of ours that an object names as its controller. A claim, which anyone could make."""
    for reference in metadata.get("ownerReferences") or ():
        if reference.get("controller") and reference["apiVersion"].startswith(f"{names.GROUP}/"):
            return Owner(reference["kind"], reference["name"], reference["uid"])
    return None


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
