"""The Service and the pods of a job."""

import hashlib
import json

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.job import Harvest, PipelineTrainingJob, Worker
from freeride_api.names import Backend
from freeride_api.states import Sharing, Waits
from freeride_operator.objects import templates
from freeride_operator.objects.templates import TemplateError
from freeride_operator.settings import Settings

MASTER_PORT = 29500
_SHM = "nccl-shared-memory"


def service(job: PipelineTrainingJob) -> Json:
    labels = {names.JOB_LABEL: job.metadata.name}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": templates.owned_by(job.metadata, names.JOB_KIND, job.metadata.name, labels),
        # Workers must find each other before any of them can be ready.
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels},
    }


@templates.reading_template()
def trainer_pod(job: PipelineTrainingJob, worker: Worker, settings: Settings) -> Json:
    assert job.spec.template is not None
    name = job.metadata.name
    spec = templates.spec_from(job.spec.template, settings)
    spec |= {"hostname": f"{name}-{worker.index}", "subdomain": name}
    trainer = spec["containers"][0]
    _refuse_own_devices(job, spec, settings.backend)
    if job.spec.gpu_claim:
        _claim_gpus(spec, trainer, job.spec.gpu_claim)
    else:
        templates.request(trainer, settings.backend.trainer_resource, job.spec.gpus_per_worker)
    _give_shared_memory(spec, trainer)
    torchrun = {
        "PET_NNODES": str(job.spec.workers),
        "PET_NPROC_PER_NODE": str(job.spec.gpus_per_worker),
        "PET_NODE_RANK": str(worker.index),
        "PET_MASTER_ADDR": f"{name}-0.{name}",
        "PET_MASTER_PORT": str(MASTER_PORT),
    }
    templates.set_env(trainer, torchrun, overridable=True)
    if worker.linked:
        _link(trainer, job.spec.harvest, settings.backend)
    labels = {names.JOB_LABEL: name, names.WORKER_LABEL: str(worker.index)}
    metadata = templates.owned_by(job.metadata, names.JOB_KIND, worker.pod, labels)
    metadata["annotations"] = {names.SPEC_DIGEST_ANNOTATION: digest_of(job)}
    return templates.pod_from(job.spec.template, metadata, spec)


def digest_of(job: PipelineTrainingJob) -> str:
    """Of all that is fixed for a job's pods. It must stay the same from release to release."""
    spec, template = job.spec, dict(job.spec.template or {})
    shape = template, spec.workers, spec.gpus_per_worker, spec.gpu_claim, spec.harvest.sharing
    return hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:16]


def _claim_gpus(spec: Json, trainer: Json, claim: str) -> None:
    offered = [each["name"] for each in spec.get("resourceClaims") or ()]
    if claim not in offered:
        has = ", ".join(offered) or "none"
        raise TemplateError(f"spec.gpuClaim is {claim}, but the template's resourceClaims are: {has}")
    resources = templates.child(trainer, "resources")
    claims = resources.get("claims") or []
    if all(each["name"] != claim for each in claims):
        resources["claims"] = [*claims, {"name": claim}]


def _give_shared_memory(spec: Json, trainer: Json) -> None:
    """Each NCCL rank takes 33 MiB of /dev/shm or more, and a pod has 64. It counts as the pod's memory."""
    mounts = trainer.get("volumeMounts") or []
    if not spec.get("hostIPC") and not any(map(templates.is_shared_memory, mounts)):
        spec["volumes"] = [*(spec.get("volumes") or ()), {"name": _SHM, "emptyDir": {"medium": "Memory"}}]
        trainer["volumeMounts"] = [*mounts, {"name": _SHM, "mountPath": names.MPS_SHM_DIR}]


def _link(trainer: Json, harvest: Harvest, backend: Backend) -> None:
    templates.request(trainer, names.LINK_RESOURCE, 1)
    variables = {names.SOCKET_ENV: names.SOCKET_PATH, names.AUTO_ATTACH_ENV: "1"}
    if harvest.waits_on(backend) is Waits.ALL:
        variables[names.WAITS_ENV] = Waits.ALL.value
    templates.set_env(trainer, variables, overridable=True)
    if harvest.sharing == Sharing.SHARED and backend is Backend.NVIDIA:
        templates.request(trainer, names.MPS_RESOURCE, 1)
        templates.set_env(trainer, {names.MPS_PIPE_ENV: names.MPS_PIPE_DIR, names.MPS_PRIORITY_ENV: "0"})
        templates.use_mps_shared_memory(trainer)


def _refuse_own_devices(job: PipelineTrainingJob, spec: Json, backend: Backend) -> None:
    for resource in sorted(templates.resources_named(spec)):
        if resource.startswith(f"{names.GROUP}/"):
            raise TemplateError(
                f"spec.template requests {resource}, which only the operator may add; remove it"
            )
    resources = spec["containers"][0].get("resources") or {}
    for bound in ("requests", "limits"):
        count = (resources.get(bound) or {}).get(backend.trainer_resource)
        if count is not None and str(count) != str(job.spec.gpus_per_worker):
            raise TemplateError(
                f"spec.template asks for {count} of {backend.trainer_resource}, but spec.gpusPerWorker is"
                f" {job.spec.gpus_per_worker}; set gpusPerWorker alone"
            )
