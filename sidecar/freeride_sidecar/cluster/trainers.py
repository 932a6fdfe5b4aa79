"""Which training job holds which of this node's devices."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from freeride_api import kinds, names
from freeride_api.client import Api
from freeride_api.fields import Json
from freeride_api.job import PipelineTrainingJob
from freeride_api.matching import job_of
from freeride_api.states import Sharing
from freeride_sidecar.cluster.gpu_names import DRA_DRIVER, is_share
from freeride_sidecar.cluster.kubelet.pod_resources import Holding
from freeride_sidecar.cluster.kubelet.wire import KubeletError
from freeride_sidecar.cluster.pods import Pod
from freeride_sidecar.model import Harvest, Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobVersion:
    """Changes with a job's spec, and not with its status, which every node would otherwise have to parse."""

    namespace: str
    name: str
    uid: str
    generation: int

    @classmethod
    def from_json(cls, job: Json) -> Self:
        metadata = job["metadata"]
        return cls(metadata["namespace"], metadata["name"], metadata["uid"], metadata["generation"])


@dataclass(frozen=True)
class Hold:
    """How a trainer has one of its devices."""

    runtime_class: str | None = None
    cdi_devices: tuple[str, ...] = ()  # those of its DRA claim
    mps_id: str | None = None  # which of the node's freeride.dev/mps it holds, if it is Shared
    container_id: str = ""


class Trainers:
    """Matches the kubelet's device holdings to the pods of training jobs."""

    def __init__(
        self,
        api: Api,
        list_holdings: Callable[[], Iterable[Holding]],
        backend: names.Backend,
        device_ids: Collection[str],
    ) -> None:
        self._api, self._list_holdings = api, list_holdings
        self._backend, self._device_ids = backend, frozenset(device_ids)
        self._jobs: dict[JobVersion, PipelineTrainingJob | None] = {}
        # By pod UID. A pod's devices never change, so a restarting kubelet need not be asked again.
        self._held: dict[str, tuple[Holding, ...]] | None = None
        self.problems: tuple[str, ...] = ()
        self.holds: Mapping[str, Hold] = {}  # by device
        self.first_call: Mapping[str, str] = {}  # by device, the namespace that its job puts first

    def resolve(self, pods: Sequence[Pod], versions: Iterable[JobVersion]) -> tuple[Trainer, ...]:
        """Raises ApiError or KubeletError rather than answer in part."""
        running = [pod for pod in pods if pod.running]
        jobs = self._read_jobs({pod.namespace for pod in running}, versions)
        members = [
            (pod, job) for pod in running if (job := job_of(pod.namespace, pod.labels, pod.owner, jobs))
        ]
        held = self._read_holdings([pod for pod, _ in members])

        trainers, problems = [], []
        holds: dict[str, Hold] = {}
        first_call: dict[str, str] = {}
        for pod, job in members:
            # The kubelet hands a device on once its container has ended, whatever else runs in the pod.
            holdings = [each for each in held[pod.uid] if each.container in pod.running]
            mps_id = next((each.id for each in holdings if each.resource == names.MPS_RESOURCE), None)
            devices = [each for each in holdings if self._is_device(each)]
            whole = {
                each.id: Hold(pod.runtime_class, each.cdi_devices, mps_id, pod.running[each.container])
                for each in devices
                if each.id in self._device_ids
            }
            if whole:
                harvest = _harvest(job, self._backend)
                trainers.append(Trainer(pod.uid, job.metadata.key, tuple(sorted(whole)), harvest))
            holds |= whole
            first_call |= dict.fromkeys(whole if job.puts_first(pod.namespace) else (), pod.namespace)
            problems += [_why_not(pod, each) for each in devices if each.id not in whole][:1]
        self.problems, self.holds, self.first_call = tuple(problems), holds, first_call

        # Of two claims to one device, one is out of date. Until that shows, neither counts.
        claims = Counter(device for trainer in trainers for device in trainer.devices)
        return tuple(each for each in trainers if all(claims[device] == 1 for device in each.devices))

    def holders(self, pods: Sequence[Pod]) -> dict[str, str]:
        """By device, the UID of the running pod that holds it now, of a job or not. Empty if unknown."""
        running = {(pod.namespace, pod.name, container): pod.uid for pod in pods for container in pod.running}
        try:
            holdings = [each for each in self._list_holdings() if self._is_device(each)]
        except KubeletError:
            return {}
        return {
            each.id: uid
            for each in holdings
            if (uid := running.get((each.namespace, each.pod, each.container)))
        }

    def _read_jobs(self, namespaces: set[str], versions: Iterable[JobVersion]) -> list[PipelineTrainingJob]:
        self._jobs = {
            version: self._jobs[version] if version in self._jobs else self._read_job(version)
            for version in versions
            if version.namespace in namespaces
        }
        return [job for job in self._jobs.values() if job]

    def _read_job(self, version: JobVersion) -> PipelineTrainingJob | None:
        job = self._api.find(kinds.JOBS.path(version.namespace, version.name))
        try:
            return PipelineTrainingJob.model_validate(job | {"status": {}}) if job else None
        except ValidationError:
            logger.exception("ignoring a job", extra={"job": f"{version.namespace}/{version.name}"})
            return None

    def _read_holdings(self, pods: Sequence[Pod]) -> dict[str, tuple[Holding, ...]]:
        """These pods were seen running before the kubelet is asked, so it cannot mean an earlier namesake."""
        known = {uid: held for uid, held in (self._held or {}).items() if any(map(self._is_device, held))}
        holdings: list[Holding] = []
        if any(pod.uid not in known for pod in pods):
            try:
                holdings = list(self._list_holdings())
            except KubeletError as error:
                if self._held is None:
                    raise
                logger.warning("cannot ask who holds the devices", extra={"error": str(error)})
        self._held = {
            pod.uid: known.get(pod.uid)
            or tuple(each for each in holdings if (each.namespace, each.pod) == (pod.namespace, pod.name))
            for pod in pods
        }
        return self._held

    def _is_device(self, holding: Holding) -> bool:
        """Whether it is a device of the back end, or a part of one."""
        if self._backend is not names.Backend.NVIDIA:
            return holding.resource == self._backend.trainer_resource
        if holding.resource == DRA_DRIVER or names.is_gpu_resource(holding.resource):
            return True
        # An admin may rename NVIDIA's resource.
        return holding.resource.startswith("nvidia.com/") and holding.id in self._device_ids


def _harvest(job: PipelineTrainingJob, backend: names.Backend) -> Harvest:
    harvest = job.spec.harvest
    return Harvest(
        enabled=harvest.enabled,
        max_slowdown=harvest.max_slowdown_percent / 100,
        trainer_memory_bytes=harvest.trainer_memory_bytes,
        headroom_bytes=harvest.headroom_bytes,
        sharing=Sharing(harvest.sharing),
        waits=harvest.waits_on(backend),
        lend_memory=harvest.lend_memory and backend is names.Backend.NVIDIA,
    )


def _why_not(pod: Pod, holding: Holding) -> str:
    if is_share(holding.id):
        what = "a time-sliced share of a GPU"
    elif holding.id.startswith("MIG-"):
        what = "a MIG instance"
    else:
        what = "not the ID of any device of this node"
    return f"pod {pod.key} holds {holding.id}, which is {what}; only whole devices are harvested"
