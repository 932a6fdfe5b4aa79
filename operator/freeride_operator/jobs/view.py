"""What the job planner is shown, and the plan that it is making of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from freeride_api.job import JobStatus, PipelineTrainingJob
from freeride_api.node import DeviceReport
from freeride_operator.jobs import link
from freeride_operator.objects.nodes import Absence, Node
from freeride_operator.objects.pods import Pod
from freeride_operator.objects.services import Service
from freeride_operator.plan import Draft, Refusal
from freeride_operator.settings import Settings


@dataclass(frozen=True)
class HeldDevice:
    """A device that one of the job's pods holds, with the quotas of its side pods."""

    pod: Pod
    report: DeviceReport
    quotas_bytes: tuple[int, ...] = ()


@dataclass(frozen=True)
class JobView:
    """What the job planner is shown of the cluster."""

    pods: tuple[Pod, ...] = ()
    devices: tuple[HeldDevice, ...] = ()
    has_service: bool = False
    refusal: Refusal | None = None
    room: Callable[[], link.Room] = tuple
    absences: Mapping[str, Absence] = field(default_factory=dict)  # by node
    node: Callable[[str], Node | None] = Node
    # What an earlier job of this name left behind without an owner.
    orphaned_pods: tuple[Pod, ...] = ()
    orphaned_service: Service | None = None


class JobDraft(Draft[JobStatus]):
    """A job's plan in the making, with all that it is made from."""

    def __init__(self, job: PipelineTrainingJob, view: JobView, settings: Settings, now: datetime) -> None:
        super().__init__(job, job.status, now)
        self.job, self.view, self.settings = job, view, settings
        self.pods = {pod.name: pod for pod in view.pods}
