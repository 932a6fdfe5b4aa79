"""What the task planner is shown, and the plan that it is making of that."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from freeride_api.job import PipelineTrainingJob
from freeride_api.node import Eviction, NodeStatus, TaskReport
from freeride_api.task import Placement, SideTask, TaskStatus
from freeride_operator.objects.limit_ranges import LimitRange
from freeride_operator.objects.logs import LogEnd
from freeride_operator.objects.nodes import Absence, Needs
from freeride_operator.objects.pods import Pod
from freeride_operator.placement.hosts import Host, SidePod
from freeride_operator.placement.own_devices import Spare
from freeride_operator.plan import Draft, Refusal
from freeride_operator.quotas.allowance import Allowance
from freeride_operator.settings import Settings


@dataclass(frozen=True)
class Claim:
    """Room that a waiting task has been promised, and the pods that must leave for it."""

    node: str
    device: str
    side_pod: SidePod
    victims: Mapping[tuple[str, str], Eviction]  # by task UID and pod name


@dataclass(frozen=True)
class TaskView:
    """What the task planner is shown of the cluster."""

    pods: Mapping[str, Pod] = field(default_factory=dict)  # those that name the task as their owner, by name
    created: Container[str] = frozenset()  # the UIDs of the pods that this process created
    node_status: Callable[[str], NodeStatus] = lambda node: NodeStatus()
    job_of_trainer: Callable[[str], PipelineTrainingJob | None] = lambda pod_uid: None  # while it is alive
    hosts: Callable[[], Mapping[str, Host]] = dict
    claims: tuple[Claim, ...] = ()  # other tasks'
    refusal: Refusal | None = None
    absences: Mapping[str, Absence] = field(default_factory=dict)  # by node
    allowance: Allowance = field(default_factory=Allowance)
    limit_ranges: Sequence[LimitRange] = ()
    job_named: Callable[[str], PipelineTrainingJob | None] = lambda key: None
    log_of: Callable[[str], LogEnd] = lambda pod: LogEnd()
    spare_devices: Callable[[Needs], Spare] = lambda needs: Spare()
    reclaimed: Callable[[], Container[str]] = frozenset  # the UIDs of pods whose devices trainers wait for

    def pods_of(self, placements: Iterable[Placement]) -> list[Pod]:
        """Those that exist, in the same order."""
        return [self.pods[each.pod] for each in placements if each.pod in self.pods]

    def report_of(self, placement: Placement) -> TaskReport | None:
        reports = (report for device in self.node_status(placement.node).devices for report in device.tasks)
        return next((report for report in reports if report.owner == placement.pod_uid), None)


class TaskDraft(Draft[TaskStatus]):
    """A side task's plan in the making, with all that it is made from."""

    def __init__(self, task: SideTask, view: TaskView, settings: Settings, now: datetime) -> None:
        super().__init__(task, task.status, now)
        self.task, self.view, self.settings = task, view, settings
        self.allowance = view.allowance  # less what this plan has placed
