"""What `kubectl delete --cascade=orphan` leaves of a job, and what a new job of that name does with it."""

import hashlib
import json
from collections.abc import Collection

from freeride_api import names
from freeride_api.job import PipelineTrainingJob, Worker
from freeride_operator.objects.pods import Pod


def digest_of(job: PipelineTrainingJob) -> str:
    """Of all that makes a job's pods what they are."""
    spec = job.spec
    shape = (
        dict(spec.template or {}),
        spec.workers,
        spec.gpus_per_worker,
        spec.gpu_claim,
        spec.harvest.sharing,
    )
    return hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:16]


def whole_group(job: PipelineTrainingJob, pods: Collection[Pod]) -> tuple[Worker, ...]:
    """Adopted pods as the job's workers, if there is a live one for each; otherwise nothing."""
    by_index = {pod.labels.get(names.WORKER_LABEL): pod for pod in pods if pod.alive and pod.exit is None}
    found = [by_index.get(str(index)) for index in range(job.spec.workers)]
    workers = tuple(
        Worker(index=index, pod=pod.name, phase=pod.phase, node=pod.node or None, linked=pod.linked)
        for index, pod in enumerate(found)
        if pod
    )
    return workers if len(workers) == job.spec.workers else ()
