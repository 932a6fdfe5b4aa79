"""What a planner decides, and the life cycle that jobs and side tasks share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from freeride_api.fields import Condition, Json, RunStatus
from freeride_api.job import PipelineTrainingJob
from freeride_api.names import ConditionType, Phase, Reason
from freeride_api.task import SideTask
from freeride_operator.objects.pods import LOST_AFTER, Pod
from freeride_operator.objects.services import Service

Resource = PipelineTrainingJob | SideTask
S = TypeVar("S", bound=RunStatus)

# The grace period of a side pod that a trainer is waiting for. Two thirds of it are for a checkpoint.
HURRIED_GRACE_SECONDS = 6
# A pod's phase, and with it the news that the kubelet evicted it, follows its main container's exit.
_PHASE_LAG = timedelta(seconds=5)
_MESSAGE_LIMIT = 1000
_EVENT_TYPES = {str(reason): reason.event_type for reason in Reason}
_UNEVENTFUL = frozenset(
    {
        Reason.NOT_RUNNING,
        Reason.PODS_STARTING,
        Reason.BACKING_OFF,
        Reason.PARKED,
        Reason.LENGTH_UNKNOWN,
        Reason.ON_SCHEDULE,
    }
)


def backoff(setbacks: int) -> timedelta:
    """2, 4, 8 ... seconds, up to 5 minutes."""
    return timedelta(seconds=min(2 ** min(setbacks, 9), 300) if setbacks else 0)


@dataclass(frozen=True)
class Event:
    """A Kubernetes Event about the resource."""

    reason: str
    message: str

    @property
    def type(self) -> str:
        return _EVENT_TYPES.get(self.reason, "Normal")


@dataclass(frozen=True)
class Refusal:
    """The API server's refusal to create what the last plan asked for."""

    message: str
    permanent: bool
    retry_at: datetime
    count: int = 1


@dataclass
class Plan(Generic[S]):
    """A new status, and what to do. The status is written first, so that it records all that is done."""

    status: S
    delete: tuple[Pod, ...] = ()
    create: tuple[Json, ...] = ()
    events: tuple[Event, ...] = ()
    wake_at: datetime | None = None
    expired: bool = False
    hurried: tuple[Pod, ...] = ()  # those of `delete` that get a short grace period
    stop: tuple[Pod, ...] = ()  # their containers are ended, and their logs stay
    adopt: tuple[Pod | Service, ...] = ()  # they have no owner, and the resource is to be it
    annotate: tuple[tuple[Pod, Mapping[str, str]], ...] = ()

    @property
    def acts(self) -> bool:
        return any(
            (self.delete, self.create, self.events, self.expired, self.stop, self.adopt, self.annotate)
        )


class Draft(Generic[S]):
    """A plan while a planner is making it. `before` is the resource's status, and `status` its next."""

    def __init__(self, resource: Resource, status: S, now: datetime) -> None:
        self.before, self.now = status, now
        self._spec = resource.spec
        self._plan = Plan(status.but(observed_generation=resource.metadata.generation))

    @property
    def status(self) -> S:
        return self._plan.status

    @property
    def finished(self) -> bool:
        return self.status.completion_time is not None

    def set(self, **changes: Any) -> None:
        self._plan.status = self.status.but(**changes)

    def create(self, manifests: Iterable[Json]) -> None:
        self._plan.create += tuple(manifests)

    def delete(self, pods: Iterable[Pod]) -> None:
        self._plan.delete += tuple(pod for pod in pods if pod.delete_by is None)

    def hurry(self, pods: Iterable[Pod]) -> None:
        """Deletes them with a short grace period, even if they have been given a longer one."""
        for pod in pods:
            self.delete([pod])
            if pod.grace_seconds > HURRIED_GRACE_SECONDS:
                self._plan.delete += (pod,)
                self._plan.hurried += (pod,)

    def retire(self, pods: Iterable[Pod]) -> None:
        """Frees what they hold. Those whose main container has ended stay for their logs."""
        for pod in pods:
            if pod.unended:
                self.delete([pod])
            elif pod.alive and pod.lingering and not pod.stopping:
                self._plan.stop += (pod,)

    def adopt(self, orphans: Iterable[Pod | Service]) -> None:
        self._plan.adopt += tuple(orphans)

    def annotate(self, pod: Pod, annotations: Mapping[str, str]) -> None:
        self._plan.annotate += ((pod, annotations),)

    def event(self, reason: str, message: str) -> None:
        self._plan.events += (Event(reason, message[:_MESSAGE_LIMIT]),)

    def wake_at(self, moment: datetime) -> None:
        self._plan.wake_at = min(moment, self._plan.wake_at or moment)

    def reached(self, moment: datetime) -> bool:
        """Whether that time has come. If not, the resource is planned again when it does."""
        if self.now < moment:
            self.wake_at(moment)
        return self.now >= moment

    def has_stopped(self, pod: Pod) -> bool:
        return pod.finished or (pod.delete_by is not None and self.reached(pod.delete_by + LOST_AFTER))

    def has_ended(self, pod: Pod) -> bool:
        """Whether the pod's outcome is known, though other containers may keep it from finishing.

        After a success, the template's own have the grace period to end by themselves, as an upload would.
        """
        if pod.finished or pod.exit is None:
            return pod.finished
        if pod.exit.code == 0 and not pod.lingering:
            return False
        assert self._spec.template is not None
        own = {container.get("name") for container in self._spec.template["spec"]["containers"]}
        awaited = pod.exit.code == 0 and not own.isdisjoint(pod.lingering)
        return self.reached(pod.exit.at + (timedelta(seconds=pod.grace_seconds) if awaited else _PHASE_LAG))

    def condition(self, kind: ConditionType, holds: bool, reason: str, message: str) -> None:
        old = self.before.condition(kind)
        unchanged = old is not None and self.before.holds(kind) == holds
        new = Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=message[:_MESSAGE_LIMIT],
            observed_generation=self.status.observed_generation,
            last_transition_time=old.last_transition_time if old and unchanged else self.now,
        )
        conditions = {each.type: each for each in self.status.conditions} | {kind: new}
        self.set(conditions=tuple(conditions.values()))

    def phase(self, phase: Phase, reason: str, message: str) -> None:
        self.set(phase=phase)
        self.condition(ConditionType.RUNNING, phase is Phase.RUNNING, reason, message)

    def pending(self, reason: str, message: str) -> None:
        self.phase(Phase.PENDING, reason, message)

    def start(self) -> None:
        self.set(start_time=self.status.start_time or self.now)

    def complete(self, message: str) -> None:
        self._finish(Phase.COMPLETE, ConditionType.COMPLETE, Reason.COMPLETED, message)

    def fail(self, reason: Reason, message: str) -> None:
        self._finish(Phase.FAILED, ConditionType.FAILED, reason, message)

    def may_run(self, refusal: Refusal | None) -> bool:
        """Whether it is to have pods. Fails it for a final refusal or its deadline, or suspends it."""
        if refusal and refusal.permanent:
            self.fail(Reason.INVALID_TEMPLATE, refusal.message)
        self.enforce_deadline()
        if self.finished:
            return False
        if self._spec.suspend:
            message = "spec.suspend is true"
            self.condition(ConditionType.SUSPENDED, True, Reason.SUSPENDED, message)
            self.phase(Phase.SUSPENDED, Reason.SUSPENDED, message)
        elif self.status.condition(ConditionType.SUSPENDED):
            self.condition(ConditionType.SUSPENDED, False, Reason.RESUMED, "spec.suspend is false again")
        return not self._spec.suspend

    def enforce_deadline(self) -> None:
        start, seconds = self.status.start_time, self._spec.active_deadline_seconds
        if seconds and start and not self.finished and self.reached(start + timedelta(seconds=seconds)):
            message = f"not done {seconds} s after its start (activeDeadlineSeconds)"
            self.fail(Reason.DEADLINE_EXCEEDED, message)

    def enforce_ttl(self) -> None:
        end, seconds = self.status.completion_time, self._spec.ttl_seconds_after_finished
        if seconds is not None and end:
            self._plan.expired = self.reached(end + timedelta(seconds=seconds))

    def plan(self) -> Plan[S]:
        """Finishes the plan, with an Event for each condition whose reason has changed."""
        plan, generation = self._plan, self.status.observed_generation
        conditions = tuple(each.but(observed_generation=generation) for each in self.status.conditions)
        self.set(conditions=conditions)
        for new in conditions:
            old, told = self.before.condition(new.type), {event.reason for event in plan.events}
            returned = old is not None and (old.reason, new.reason) == (Reason.PARKED, Reason.PODS_RUNNING)
            if (
                (old is None or old.reason != new.reason)
                and new.reason not in told | _UNEVENTFUL
                and not returned
            ):
                self.event(new.reason, new.message)
        deleted = {pod.uid: pod for pod in plan.delete}
        plan.delete = tuple(deleted.values())
        plan.annotate = tuple(each for each in plan.annotate if each[0].uid not in deleted)
        plan.stop = tuple(pod for pod in plan.stop if pod.uid not in deleted)
        return plan

    def _finish(self, phase: Phase, kind: ConditionType, reason: Reason, message: str) -> None:
        if not self.finished:
            self.set(completion_time=self.now)
            self.condition(kind, True, reason, message)
            self.phase(phase, reason, message)
