"""The operator's copy of each namespace's quotas and limits, and of what they leave to side pods."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.task import Placement, SideTask
from freeride_operator.kube.cache import Cache
from freeride_operator.objects.charges import SLOTS, Cap, ResourceQuota
from freeride_operator.objects.events import RefusedPod, WarningEvent
from freeride_operator.objects.limit_ranges import LimitRange
from freeride_operator.objects.pods import Pod
from freeride_operator.objects.templates import TemplateError
from freeride_operator.quotas import trainers
from freeride_operator.quotas.allowance import Allowance, Holder, divide
from freeride_operator.quotas.trainers import Vacancy
from freeride_operator.settings import Settings
from freeride_operator.tasks.manifests import PodBuilder


class Namespaces:
    """Works out a namespace's allowance when it is asked for, and keeps it until something there changes."""

    def __init__(
        self,
        settings: Settings,
        jobs: Cache[PipelineTrainingJob],
        tasks: Cache[SideTask],
        pods: Cache[Pod],
        events: Cache[WarningEvent],
        quotas: Cache[ResourceQuota],
        limit_ranges: Cache[LimitRange],
        outdated: Callable[[str], None],
    ) -> None:
        self._settings, self._outdated = settings, outdated
        self.jobs_in = jobs.index(lambda job: [job.metadata.namespace])
        self.tasks_in = tasks.index(lambda task: [task.metadata.namespace])
        self.ranges_in = limit_ranges.index(lambda each: [each.namespace])
        self._pods_in = pods.index(lambda pod: [pod.namespace])
        self._quotas_in = quotas.index(lambda quota: [quota.namespace])
        self._refusals_in = events.index(
            lambda each: [each.namespace] if isinstance(each, RefusedPod) else []
        )
        self._vacancies: dict[str, list[Vacancy]] = {}
        self._allowances: dict[str, tuple[Allowance, datetime | None]] = {}

    def builder(self, task: SideTask) -> PodBuilder:
        return PodBuilder(task, self._settings, self.ranges_in[task.metadata.namespace])

    def changed(self, namespace: str) -> None:
        if self._allowances.pop(namespace, None) or self._is_capped(namespace):
            self._outdated(namespace)

    def _is_capped(self, namespace: str) -> bool:
        slots = self._settings.share_of(namespace).max_slots
        return bool(
            self._quotas_in.first(namespace) or (slots is not None and self.tasks_in.first(namespace))
        )

    def watched_pod_changed(self, job: PipelineTrainingJob, old: Pod | None, new: Pod | None) -> None:
        """A selector job's live pod that ends leaves a vacancy, and one that appears fills one."""
        namespace, uid = job.metadata.namespace, job.metadata.uid
        ended = new is None or not (new.alive or new.phase == "Succeeded")
        if old and ended and self._quotas_in.first(namespace):
            vacancy = Vacancy(uid, old.charge, datetime.now(UTC) + trainers.HOLD)
            self._vacancies.setdefault(namespace, []).append(vacancy)
        theirs = [each for each in self._vacancies.get(namespace, ()) if each.job_uid == uid]
        if new and old is None and theirs:
            filled = next((each for each in theirs if each.charge == new.charge), theirs[0])
            self._vacancies[namespace].remove(filled)

    def allowance(self, namespace: str) -> tuple[Allowance, datetime | None]:
        """Also when it will change by itself, because something stops being kept for a trainer."""
        if not self._is_capped(namespace):
            self._vacancies.pop(namespace, None)
            return Allowance(), None
        now = datetime.now(UTC)
        known = self._allowances.get(namespace)
        if known is None or (known[1] and known[1] <= now):
            self._allowances[namespace] = self._divide(namespace, now)
        return self._allowances[namespace]

    def _divide(self, namespace: str, now: datetime) -> tuple[Allowance, datetime | None]:
        jobs = {job.metadata.uid: job for job in self.jobs_in[namespace]}
        active = {uid: job for uid, job in jobs.items() if trainers.is_active(job)}
        # A quota stops counting a pod that outlasts its grace period.
        pods = [pod for pod in self._pods_in[namespace] if pod.delete_by is None or pod.delete_by > now]
        others = [pod for pod in pods if not _is_side_pod(pod)]
        vacancies = self._vacancies[namespace] = [
            each for each in self._vacancies.get(namespace, ()) if each.until > now and each.job_uid in jobs
        ]
        events = (each for each in self._refusals_in[namespace] if isinstance(each, RefusedPod))
        refusals = [each for each in events if trainers.held_until(each) > now]
        ranges = self.ranges_in[namespace]
        missing = (trainers.missing_workers(job, others, ranges, self._settings) for job in active.values())
        wanted = chain(*missing, trainers.others_pods(vacancies, refusals, others))

        def holder(pod: Pod) -> Holder:
            replaced = pod.phase == "Failed" and pod.owner is not None and pod.owner.uid in active
            charge = pod.charge.once_finished() if pod.finished else pod.charge
            return Holder(pod.name, charge, leaving=replaced or pod.delete_by is not None)

        caps = [cap for quota in self._quotas_in[namespace] for cap in quota.caps]
        caps.sort(key=lambda cap: (cap.quota, cap.resource))
        if (slots := self._settings.share_of(namespace).max_slots) is not None:
            caps.append(Cap(self._settings.slots_value_of(namespace), SLOTS, slots))
        side_pods = list(self._side_pods(namespace, [pod for pod in pods if _is_side_pod(pod)]))
        until = min([*(each.until for each in vacancies), *map(trainers.held_until, refusals)], default=None)
        return divide(caps, list(map(holder, others)), side_pods, wanted), until

    def _side_pods(self, namespace: str, pods: Sequence[Pod]) -> Iterator[Holder]:
        """Those at work come first, by priority and then by age."""
        unplaced = {pod.name: pod for pod in pods}
        placed = [(task, each) for task in self.tasks_in[namespace] for each in task.status.placements]

        def rank(entry: tuple[SideTask, Placement]) -> tuple[bool, int, datetime, int]:
            task, each = entry
            priority = self._settings.capped(task.spec.priority, namespace)
            return each.eviction is not None, -priority, each.placed_at, each.index

        for task, placement in sorted(placed, key=rank):
            if pod := unplaced.pop(placement.pod, None):
                yield _side_holder(pod)
            elif placement.pod_uid is None and placement.eviction is None:
                with suppress(TemplateError):
                    builder = self.builder(task)
                    shape = placement.quota_bytes, placement.device_index, placement.host_bytes
                    charge = builder.own_charge() if placement.own_device else builder.charge(*shape)
                    yield Holder(placement.pod, charge, exists=False, task_uid=task.metadata.uid)
        for pod in sorted(unplaced.values(), key=lambda pod: pod.created_at, reverse=True):
            yield _side_holder(pod)


def _is_side_pod(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == names.TASK_KIND


def _side_holder(pod: Pod) -> Holder:
    assert pod.owner is not None
    # One that is about to finish is not worth deleting, with its result and its log.
    over = pod.finished or (pod.exit and not pod.lingering)
    return Holder(pod.name, pod.charge.once_finished() if over else pod.charge, task_uid=pod.owner.uid)
