"""Which trainer pods a namespace is waiting for, and so what its quotas must be kept free for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import zip_longest

from freeride_api import names
from freeride_api.job import PipelineTrainingJob, Worker
from freeride_api.names import ConditionType
from freeride_operator.jobs.manifests import trainer_pod
from freeride_operator.objects.charges import Charge
from freeride_operator.objects.events import RefusedPod
from freeride_operator.objects.limit_ranges import LimitRange, apply_defaults
from freeride_operator.objects.pods import Pod
from freeride_operator.objects.templates import TemplateError, reading_template
from freeride_operator.settings import Settings

# How long another controller is given to create a pod.
HOLD = timedelta(seconds=60)
# The longest that Kubernetes' controllers wait between two tries.
_LONGEST_BACKOFF = timedelta(seconds=1000)
_MANY = 1024


@dataclass(frozen=True, slots=True)
class Vacancy:
    """What a selector job's pod had until it ended, which its owner is expected to need again."""

    job_uid: str
    charge: Charge
    until: datetime


def is_active(job: PipelineTrainingJob) -> bool:
    """Whether the operator is to have all of this job's workers running."""
    over = job.status.completion_time or job.metadata.deletion_timestamp
    return job.spec.template is not None and not job.spec.suspend and not over


def missing_workers(
    job: PipelineTrainingJob, pods: Iterable[Pod], ranges: Sequence[LimitRange], settings: Settings
) -> list[Charge]:
    present = {str(worker.index) for worker in job.status.workers if worker.phase == "Succeeded"}
    present |= {
        pod.labels.get(names.WORKER_LABEL, "")
        for pod in pods
        if pod.labels.get(names.JOB_LABEL) == job.metadata.name and (pod.alive or pod.phase == "Succeeded")
    }
    count = sum(str(index) not in present for index in range(job.spec.workers))
    if not count:
        return []
    try:
        with reading_template():
            spec = trainer_pod(job, Worker(index=0, pod=job.metadata.name), settings)["spec"]
            apply_defaults(spec, ranges)
            charge = Charge.from_pod_spec(spec)
    except TemplateError:
        return []
    # Webhooks may add to a pod, which only a refusal tells.
    running = job.status.condition(ConditionType.RUNNING)
    return [charge.at_least(Charge.from_refusal(running.message) if running else None)] * count


def held_until(refused: RefusedPod) -> datetime:
    """A controller's delay doubles, so its next try is about as far off as its first was long ago."""
    return refused.last_at + HOLD + min(refused.last_at - refused.first_at, _LONGEST_BACKOFF)


def others_pods(
    vacancies: Sequence[Vacancy], refusals: Iterable[RefusedPod], pods: Sequence[Pod]
) -> Iterator[Charge]:
    """The pods that other controllers are about to create. A refused one may be a vacancy's successor."""
    refused: list[Charge] = []
    for each in {each.controller: each for each in sorted(refusals, key=lambda each: each.last_at)}.values():
        made = [pod.created_at for pod in pods if pod.name.startswith(f"{each.controller}-")]
        if any(each.first_at - HOLD < moment < each.last_at for moment in made):
            # It is starting a group, of a size that we cannot see, and its Events are rationed.
            refused += [each.charge] * _MANY
        elif not any(moment >= each.last_at for moment in made):
            refused.append(each.charge)
    for vacancy, charge in zip_longest(vacancies, refused):
        yield vacancy.charge.at_least(charge) if vacancy else charge
