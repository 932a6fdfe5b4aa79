"""What a planner decides, and the life cycle that jobs and side tasks share."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from freeride_api.fields import Condition, Json, RunStatus
from freeride_api.names import ConditionType, Phase, Reason
from freeride_operator.objects.pods import LOST_AFTER, Pod
from freeride_operator.objects.services import Service

S = TypeVar("S", bound=RunStatus)

# The grace period of a side pod that a trainer is waiting for. Two thirds of it are for a checkpoint.
HURRIED_GRACE_SECONDS = 6
# A pod's phase, and with it the news that the kubelet evicted it, follows its main container's exit.
_PHASE_LAG = timedelta(seconds=5)
_MESSAGE_LIMIT = 1000
_WARNINGS = frozenset(
    {
        Reason.BACKOFF_LIMIT_EXCEEDED,
        Reason.CANNOT_FIT,
        Reason.CONTAINER_CANNOT_START,
        Reason.CREATE_FAILED,
        Reason.DEADLINE_EXCEEDED,
        Reason.DEVICE_FAULT,
        Reason.EVICTED,
        Reason.EVICTED_WITHOUT_PROGRESS,
        Reason.GRACE_CAPPED,
        Reason.HOOK_UNSUPPORTED,
        Reason.IMAGE_UNAVAILABLE,
        Reason.INVALID_TEMPLATE,
        Reason.LINK_DROPPED,
        Reason.LINK_MISSING,
        Reason.MAX_RESTARTS_EXCEEDED,
        Reason.POD_FAILED,
        Reason.RESOURCE_QUOTA_FULL,
        Reason.RESTARTING,
        Reason.RESUMED_UNVERIFIED,
        Reason.SIDECAR_LOST,
        Reason.STARTED_AFRESH,
        Reason.UNSCHEDULABLE,
    }
)
_UNEVENTFUL = frozenset({Reason.NOT_RUNNING, Reason.PODS_STARTING, Reason.BACKING_OFF})


def backoff(setbacks: int) -> timedelta:
    """2, 4, 8 ... seconds, up to 5 minutes."""
    return timedelta(seconds=min(2 ** min(setbacks, 9), 300) if setbacks else 0)


@dataclass(frozen=True)
class Event:
    """A Kubernetes Event about the resource."""

    reason: str
    message: str

    @property
    def is_warning(self) -> bool:
        return self.reason in _WARNINGS


@dataclass(frozen=True)
class Refusal:
    """The API server's refusal to create what the last plan asked for."""

    message: str
    permanent: bool
    retry_at: datetime
    count: int = 1


@dataclass(frozen=True)
class Plan(Generic[S]):
    """A new status, and what to do. The status is written first, so that it records all that is done."""

    status: S
    delete: tuple[Pod, ...] = ()
    create: tuple[Json, ...] = ()
    events: tuple[Event, ...] = ()
    wake_at: datetime | None = None
    expired: bool = False
    hurried: frozenset[str] = frozenset()  # the UIDs of those to delete with a short grace period
    stop: tuple[Pod, ...] = ()  # their containers are ended, and their logs stay
    adopt: tuple[Pod | Service, ...] = ()  # they have no owner, and the resource is to be it

    @property
    def acts(self) -> bool:
        return bool(self.delete or self.create or self.events or self.expired or self.stop or self.adopt)


class Draft(Generic[S]):
    """A plan while a planner is making it."""

    def __init__(self, status: S, generation: int, now: datetime) -> None:
        self.before = status
        self.status = status.but(observed_generation=generation)
        self.now = now
        self._delete: dict[str, Pod] = {}
        self._hurried: set[str] = set()
        self._stop: list[Pod] = []
        self._adopt: list[Pod | Service] = []
        self._create: list[Json] = []
        self._events: list[Event] = []
        self._wake_at: datetime | None = None
        self._expired = False

    @property
    def finished(self) -> bool:
        return self.status.completion_time is not None

    def set(self, **changes: Any) -> None:
        self.status = self.status.but(**changes)

    def create(self, manifest: Json) -> None:
        self._create.append(manifest)

    def delete(self, pods: Iterable[Pod]) -> None:
        self._delete.update((pod.uid, pod) for pod in pods if pod.delete_by is None)

    def hurry(self, pods: Iterable[Pod]) -> None:
        """Deletes them with a short grace period, even if they have been given a longer one."""
        for pod in pods:
            self.delete([pod])
            if pod.grace_seconds > HURRIED_GRACE_SECONDS:
                self._delete[pod.uid] = pod
                self._hurried.add(pod.uid)

    def retire(self, pods: Iterable[Pod]) -> None:
        """Frees what they hold. Those whose main container has ended stay for their logs."""
        for pod in pods:
            if pod.alive and pod.exit is None:
                self.delete([pod])
            elif pod.alive and pod.lingering and not pod.stopping:
                self._stop.append(pod)

    def adopt(self, orphans: Iterable[Pod | Service]) -> None:
        self._adopt.extend(orphans)

    def event(self, reason: Reason, message: str) -> None:
        self._events.append(Event(reason, message[:_MESSAGE_LIMIT]))

    def wake_at(self, moment: datetime) -> None:
        self._wake_at = min(moment, self._wake_at or moment)

    def reached(self, moment: datetime) -> bool:
        """Whether that time has come. If not, the resource is planned again when it does."""
        if self.now < moment:
            self.wake_at(moment)
        return self.now >= moment

    def has_stopped(self, pod: Pod) -> bool:
        return pod.finished or (pod.delete_by is not None and self.reached(pod.delete_by + LOST_AFTER))

    def has_ended(self, pod: Pod, template: Json) -> bool:
        """Whether the pod's outcome is known, though other containers may keep it from finishing.

        After a success, the template's own have the grace period to end by themselves, as an upload would.
        """
        if pod.finished or pod.exit is None:
            return pod.finished
        if pod.exit.code == 0 and not pod.lingering:
            return False
        own = {container.get("name") for container in template["spec"]["containers"]}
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

    def start(self) -> None:
        self.set(start_time=self.status.start_time or self.now)

    def complete(self, message: str) -> None:
        self._finish(Phase.COMPLETE, ConditionType.COMPLETE, Reason.COMPLETED, message)

    def fail(self, reason: Reason, message: str) -> None:
        self._finish(Phase.FAILED, ConditionType.FAILED, reason, message)

    def suspend(self, suspended: bool) -> None:
        if suspended:
            message = "spec.suspend is true"
            self.condition(ConditionType.SUSPENDED, True, Reason.SUSPENDED, message)
            self.phase(Phase.SUSPENDED, Reason.SUSPENDED, message)
        elif self.status.condition(ConditionType.SUSPENDED):
            self.condition(ConditionType.SUSPENDED, False, Reason.RESUMED, "spec.suspend is false again")

    def enforce_deadline(self, seconds: int | None) -> None:
        start = self.status.start_time
        if seconds is not None and start and self.reached(start + timedelta(seconds=seconds)):
            self.fail(
                Reason.DEADLINE_EXCEEDED, f"not done {seconds} s after its start (activeDeadlineSeconds)"
            )

    def enforce_ttl(self, seconds: int | None) -> None:
        end = self.status.completion_time
        if seconds is not None and end:
            self._expired = self.reached(end + timedelta(seconds=seconds))

    def plan(self) -> Plan[S]:
        generation = self.status.observed_generation
        self.set(
            conditions=tuple(each.but(observed_generation=generation) for each in self.status.conditions)
        )
        events = list(self._events)
        told = {event.reason for event in events} | _UNEVENTFUL
        for new in self.status.conditions:
            old = self.before.condition(new.type)
            if (old is None or old.reason != new.reason) and new.reason not in told:
                told.add(new.reason)
                events.append(Event(new.reason, new.message))
        return Plan(
            self.status,
            tuple(self._delete.values()),
            tuple(self._create),
            tuple(events),
            self._wake_at,
            self._expired,
            frozenset(self._hurried),
            tuple(pod for pod in self._stop if pod.uid not in self._delete),
            tuple(self._adopt),
        )

    def _finish(self, phase: Phase, kind: ConditionType, reason: Reason, message: str) -> None:
        if not self.finished:
            self.set(completion_time=self.now)
            self.condition(kind, True, reason, message)
            self.phase(phase, reason, message)
