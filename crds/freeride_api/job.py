"""PipelineTrainingJob: a training run whose bubbles may be harvested."""

from typing import Annotated

from pydantic import Field

from freeride_api.fields import Json, LabelSelector, Metadata, Model, RunStatus, Seconds
from freeride_api.names import Backend
from freeride_api.node import Bubble
from freeride_api.pod_schema import pod_template
from freeride_api.quantity import parse_bytes
from freeride_api.states import DeviceState, Sharing, Waits
from freeride_api.validation import checked_by, immutable, memory, rule

# The API server must not fill in these fields' defaults: a selector job could not be told from one that
# had set them.
_TEMPLATE_ONLY = (
    "workers",
    "gpusPerWorker",
    "gpuClaim",
    "maxRestarts",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
)
_UNSTORED: Json = {"x-unstored-default": True}
_NOT_WITH_SELECTOR = "needs template: the pods that a selector matches are run by their owner"

# What is added to the priority of a side task that its job puts first: more than any two differ by.
FIRST_CALL = 3_000_000

Namespace = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]


class Harvest(Model):
    model_config = checked_by(
        immutable("sharing"),
        rule(
            "!has(self.lendMemory) || !self.lendMemory || self.waits == 'All'",
            "needs waits: All, since only the observer can get the trainer its memory back in time",
            "lendMemory",
        ),
    )

    enabled: bool = True
    """With `false`, bubbles are measured and nothing runs in them."""
    max_slowdown_percent: Annotated[float, Field(gt=0, le=100)] = 1
    """The budget: the most that side tasks may slow a stage or an iteration."""
    waits: Waits = Waits.PIPELINE
    """`All` harvests whenever a GPU is idle, by loading the observer into pods that start from then on."""
    trainer_memory: Annotated[int | str, memory("1Mi")] | None = None
    """Device memory that is always left to the trainer. Set it if the trainer's use can jump."""
    memory_headroom: Annotated[int | str, memory("0")] = "2Gi"
    """Device memory kept free above the trainer's peak."""
    lend_memory: bool = False
    """Lends what the trainer frees for a long wait to tasks that can be parked. Needs `waits: All`."""
    sharing: Sharing = Sharing.ISOLATED
    """`Shared` joins the trainer to MPS: yield may rise, but side tasks' GPU faults reach it. Immutable."""
    allow_namespaces: Annotated[tuple[Namespace, ...], Field(max_length=1024)] = ()
    """Other namespaces whose side tasks may run in this job. Its own always may."""
    own_namespace_first: bool = False
    """Side tasks of the job's namespace outrank all others here, whatever their priority."""

    @property
    def trainer_memory_bytes(self) -> int:
        return parse_bytes(self.trainer_memory or 0)

    @property
    def headroom_bytes(self) -> int:
        return parse_bytes(self.memory_headroom)

    def waits_on(self, backend: Backend) -> Waits:
        """Only a GPU can be observed."""
        return self.waits if backend is Backend.NVIDIA else Waits.PIPELINE


class JobSpec(Model):
    model_config = checked_by(
        rule(
            "has(self.template) != has(self.selector)",
            "set exactly one of template (to run the pods) and selector (to harvest others' pods)",
        ),
        *(
            rule(f"!has(self.selector) || !has(self.{field})", _NOT_WITH_SELECTOR, field)
            for field in _TEMPLATE_ONLY
        ),
        rule("!has(self.selector) || !self.suspend", _NOT_WITH_SELECTOR, "suspend"),
        rule(
            "!has(self.selector) || self.harvest.sharing != 'Shared'",
            f"Shared {_NOT_WITH_SELECTOR}",
            "harvest.sharing",
        ),
        *map(immutable, ("template", "selector", "workers", "gpusPerWorker", "gpuClaim")),
    )

    template: Annotated[Json, pod_template({}, {})] | None = None
    """Each worker's pod, in at most 128Ki of JSON. Its first container gets the devices. Immutable."""
    selector: LabelSelector | None = None
    """In place of `template`: harvest this namespace's pods with these labels, unchanged. Immutable."""
    workers: Annotated[int, Field(ge=1, le=2048, json_schema_extra=_UNSTORED)] = 1
    """How many pods to run. Immutable."""
    gpus_per_worker: Annotated[int, Field(ge=1, le=64, json_schema_extra=_UNSTORED)] = 1
    """Devices, and torchrun processes, in each pod. Immutable."""
    gpu_claim: Annotated[str, Field(min_length=1, max_length=63)] | None = None
    """The entry of the template's `resourceClaims` that gives a pod its GPUs by DRA. Immutable."""
    harvest: Harvest = Harvest()
    """What side tasks may take. Edits apply at once, and leave the pods alone."""
    suspend: bool = False
    """Deletes the pods until it is `false` again."""
    max_restarts: Annotated[int, Field(ge=0, le=1_000_000, json_schema_extra=_UNSTORED)] = 3
    """How often all workers are started again after one fails. Drains and preemptions do not count."""
    active_deadline_seconds: Annotated[Seconds, Field(ge=1)] | None = None
    """The job fails this long after its first start."""
    ttl_seconds_after_finished: Annotated[Seconds, Field(ge=0)] | None = None
    """The job is deleted this long after it completes or fails."""


class Worker(Model):
    index: int
    """Its node rank."""
    pod: str
    """Its pod's name."""
    phase: str | None = None
    """That pod's phase when last seen."""
    node: str | None = None
    """That pod's node."""
    linked: bool = True
    """`false` once it has been recreated without `freeride.dev/link`, which had kept it from running."""


class Stage(Model):
    stages: tuple[int, ...] = ()
    """The pipeline stages on this device."""
    pod: str
    """The trainer pod."""
    node: str
    """Its node."""
    device: str
    """A GPU's UUID, or `cpu-CORE`."""
    state: DeviceState
    """As in the HarvestNode."""
    bubbles: tuple[Bubble, ...] = ()
    """The longest bubbles of one iteration, and the `idle` waits."""
    bubble_share: float = 0
    """The fraction of the trainer's time that all bubbles take."""
    offered_bytes: int = 0
    """Memory for all side tasks together."""
    free_bytes: int = 0
    """What is left of that after their quotas."""
    side_tasks: int = 0
    """How many are placed here."""
    slowdown: float | None = None
    """The measured rise in compute time, as a fraction."""


class Savings(Model):
    time_increase: float | None = None
    """I: the rise in iteration time, as a fraction; absent while side work's cost cannot be measured."""
    cost_saving: float | None = None
    """S, as a fraction, at the prices below. It takes a harvested second for one on a device of its own."""
    training_price_per_hour: float
    """The price of one training device."""
    side_price_per_hour: float
    """The price of the device that side work would otherwise rent."""
    bubble_seconds: float = 0
    """Bubble time on all devices, since the present pods started."""
    harvested_seconds: float = 0
    """How much of it side tasks used."""
    unharvested_seconds: dict[str, float] = Field(default={})
    """The rest, by cause: `too_short`, `no_task` and `overhead`."""
    overhead_seconds: dict[str, float] = Field(default={})
    """The overhead, by part: `rest`, `ration`, `margin`, `ungated` and `unused`."""
    wake_up_delay_seconds: float = 0
    """Time by which side work made the trainers late as their waits ended."""


class JobStatus(RunStatus):
    ready: str | None = None
    """Running pods out of all, such as `3/4`."""
    restarts: int = 0
    """Restarts that counted against `maxRestarts`."""
    attempt: int = 0
    """Rises whenever the pods are replaced, on suspension too."""
    workers: tuple[Worker, ...] = ()
    """The pods of this attempt. Empty for a selector job."""
    bubble_percent: int | None = None
    """The mean share of bubbles over the devices."""
    slowdown_percent: float | None = None
    """The worst stage's slowdown."""
    side_tasks: int = 0
    """Side pods placed on this job's devices."""
    stages: tuple[Stage, ...] = ()
    """One entry per device, for the first 256."""
    savings: Savings | None = None
    """What harvesting has cost and saved."""


class PipelineTrainingJob(Model):
    """A pipeline-parallel training run whose bubbles side tasks may use."""

    model_config = checked_by(
        rule(
            "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,56}[a-z0-9])?$')",
            "metadata.name also names a Service and hosts: it must start with a letter and have at most"
            " 58 lower-case letters, digits and hyphens, with no dots",
        )
    )

    metadata: Metadata
    spec: JobSpec
    status: JobStatus = JobStatus()

    def puts_first(self, namespace: str) -> bool:
        return self.spec.harvest.own_namespace_first and namespace == self.metadata.namespace

    def allows(self, namespace: str) -> bool:
        """Whether that namespace's side tasks may run in this job."""
        return namespace == self.metadata.namespace or namespace in self.spec.harvest.allow_namespaces
