"""Moves the indexes of a task with `spec.fallback` between bubbles and devices of their own."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from freeride_api.names import ConditionType, Reason
from freeride_api.quantity import parse_seconds
from freeride_api.states import EvictionReason
from freeride_api.task import Placement
from freeride_operator.objects.charges import Charge
from freeride_operator.objects.templates import pod_name
from freeride_operator.placement.hosts import Demand
from freeride_operator.placement.own_devices import Spare
from freeride_operator.placement.policy import Wait
from freeride_operator.tasks import placing, progress
from freeride_operator.tasks.attempts import evict
from freeride_operator.tasks.deadlines import Outlook, Place, needs_device
from freeride_operator.tasks.endings import SCHEDULING_PATIENCE, because
from freeride_operator.tasks.manifests import builder_of
from freeride_operator.tasks.outlook import is_resumable, move_seconds, outlook_of
from freeride_operator.tasks.placing import Queued
from freeride_operator.tasks.starting import trust_in
from freeride_operator.tasks.view import Claim, TaskDraft

# No event tells of a device that has come free, or of a deadline that draws near.
_SOONEST_LOOK_SECONDS, _LATEST_LOOK_SECONDS = 3, 60
# Bubbles may well be this far apart, so a placed pod has not waited until then.
_LEAST_STARVATION = timedelta(seconds=60)
_AFTER_STARVATION = timedelta(minutes=30)
# After the scheduler has refused a pod that seemed to fit, no bubbles are given up for this long.
_AFTER_REFUSAL = timedelta(minutes=2)
# The scheduler tries a waiting trainer again within 10 s.
_AFTER_YIELDING = timedelta(seconds=15)
_FOR_DEADLINE = "bubbles would not finish it in time"
_FOR_WAIT = "it has had no bubbles for spec.fallback.maxWait"


class Fallback:
    """One plan's decisions about a task's devices. `place` comes first, and then `move` and `report`."""

    def __init__(self, draft: TaskDraft, demand: Demand) -> None:
        assert draft.task.spec.fallback is not None
        self._draft, self._demand = draft, demand
        longest = draft.task.spec.fallback.max_wait
        self._max_wait = None if longest is None else timedelta(seconds=parse_seconds(longest))
        self._retries = {retry.index: retry for retry in draft.status.retries}
        asking = [
            sum(each.awaits_device for each in status.placements) for status in (draft.before, draft.status)
        ]
        self._no_longer_asking = asking[0] - asking[1]
        self._taken = 0  # of the spare devices, in this plan
        self._lack = ""  # why a device that is needed is not to be had

    def place(self, due: list[int]) -> tuple[Wait | None, Queued | None]:
        draft = self._draft
        for index in due[: placing.PLACEMENTS_PER_PLAN]:
            left_bubbles = (
                index in self._retries and self._retries[index].reason == EvictionReason.FALLING_BACK
            )
            if (left_bubbles or self._needs_device(Place.NOWHERE, offered=True)) and self._can_take(index):
                self._take(index, self._retries[index].message if left_bubbles else _FOR_DEADLINE)
        wait, queued = placing.place_in_bubbles(draft, self._unplaced(due), self._demand)
        if wait is None or queued is None or queued.claims:
            return wait, queued
        draft.set(waiting_since=draft.status.waiting_since or draft.now)
        cause = _FOR_WAIT if self._has_waited else _FOR_DEADLINE
        if self._has_waited or self._needs_device(Place.NOWHERE, offered=False):
            for index in self._unplaced(due)[: placing.PLACEMENTS_PER_PLAN]:
                if self._can_take(index, may_queue=True):
                    self._take(index, cause)
        if not self._unplaced(due):
            return None, None
        lack = f"; and {self._lack}" if self._lack else ""
        return Wait(wait.reason, wait.message + lack, wait.obstacles), queued

    def move(self, queued: Queued | None) -> Queued | None:
        """Evicts the pods that are in the wrong place. One that returns to bubbles has its room kept."""
        draft = self._draft
        # A pod whose program has ended may have succeeded, which an eviction would undo.
        movable = [each for each in draft.status.placements if self._is_movable(each)]
        for placement in (each for each in movable if not each.own_device):
            starved = self._is_starved(placement)
            wanted = starved or self._needs_device(Place.BUBBLES, offered=True)
            if wanted and self._can_take(placement.index, leaving=placement):
                self._taken += 1
                draft.allowance = draft.allowance.with_pod(self._charge)
                evict(
                    draft,
                    placement,
                    because(EvictionReason.FALLING_BACK, _FOR_WAIT if starved else _FOR_DEADLINE),
                )
                if starved:
                    draft.set(waiting_since=placement.worked_at or placement.placed_at)
        own = [each for each in draft.status.placements if each.own_device]
        if not own and not any(each.eviction for each in draft.status.placements) and queued is None:
            draft.set(waiting_since=None)
        leaving = [
            each for each in own if each.eviction and each.eviction.reason == EvictionReason.BUBBLES_SUFFICE
        ]
        candidates = leaving or [each for each in movable if each.own_device and self._can_leave(each)]
        if not candidates or self._taken:
            return queued
        # An index that is waiting has the first call on any bubbles.
        claim = (
            None
            if queued or self._would_starve(candidates[-1])
            else placing.bubbles_for(draft, self._demand, candidates[-1])
        )
        if (leaving or self._release(candidates[-1], claim)) and claim:
            return Queued(self._demand, Reason.AWAITING_EVICTION, (claim,))
        return queued

    def report(self) -> None:
        draft, outlook = self._draft, self._outlook
        pressing = outlook is None or self._lack or any(each.own_device for each in draft.status.placements)
        seconds = 0 if outlook is None or pressing else min(outlook.slack / 4, outlook.allowed / 100)
        if outlook or self._lack or draft.status.waiting_since:
            draft.wake_at(
                draft.now + timedelta(seconds=min(max(seconds, _SOONEST_LOOK_SECONDS), _LATEST_LOOK_SECONDS))
            )
        if outlook is None:
            return
        by = _when(draft.status.finish_by)
        unscheduled = any(
            each.own_device and self._is_unschedulable(each) for each in draft.status.placements
        )
        stuck = self._why_no_pod_starts()
        if outlook.left < 0:
            verdict = False, Reason.LATE, f"it was to be complete by {by}, and goes on"
        elif stuck and (outlook.slack <= 0 or draft.status.start_failure):
            verdict = False, Reason.CONTAINER_CANNOT_START, f"it is to be complete by {by}, but {stuck}"
        elif outlook.slack <= 0 and (self._lack or unscheduled):
            lack = self._lack or "no node takes its pod"
            verdict = (
                False,
                Reason.NO_OWN_DEVICE,
                f"it needs a device of its own to be complete by {by}, but {lack}",
            )
        elif outlook.on_device is None:
            plan = f"its length is unknown, so {self._blind_plan(outlook)}"
            verdict = True, Reason.LENGTH_UNKNOWN, f"{plan}; set spec.fallback.runTime if this lasts"
        elif outlook.measured and outlook.on_device > outlook.left:
            verdict = False, Reason.LATE, f"even a device of its own will not complete it by {by}"
        elif bar := stuck or self._bar():
            verdict = True, Reason.ON_SCHEDULE, f"it can still be complete by {by}, but {bar}"
        else:
            verdict = (
                True,
                Reason.ON_SCHEDULE,
                f"it will be complete by {by}, on a device of its own if need be",
            )
        draft.condition(ConditionType.ON_TIME, *verdict)

    def _why_no_pod_starts(self) -> str:
        """A cause that neither bubbles nor a device would mend. Empty while a pod runs."""
        draft = self._draft
        pods = draft.view.pods_of(draft.status.placements)
        if any(pod.running or pod.exit for pod in pods):
            return ""
        for trouble in (pod.trouble for pod in pods if pod.trouble):
            if trouble.on_every_node or trouble.reason is not Reason.UNSCHEDULABLE:
                return f"its pod {trouble.message}"
        return draft.status.start_failure.message if draft.status.start_failure else ""

    def _blind_plan(self, outlook: Outlook) -> str:
        """What a task of unknown length will do, from where it is."""
        draft = self._draft
        placements, moment = draft.status.placements, draft.now + timedelta(seconds=outlook.slack)
        halfway = f"{_when(moment)}, halfway to {_when(draft.status.finish_by)}"
        if bar := self._bar():
            return f"it needs a device of its own by {halfway}, but {bar}"
        if any(not each.own_device for each in placements):
            return f"it leaves bubbles at {halfway}"
        if any(each.node for each in placements):
            return "it stays on its own device"
        return "it waits for a device of its own" if placements else "it waits only briefly for bubbles"

    def _bar(self) -> str:
        """What keeps a task that has no device from one, or would if it asked."""
        placements = self._draft.status.placements
        if any(each.own_device for each in placements):
            return ""
        objection = self._draft.allowance.without_pods({each.pod for each in placements}).objection_to(
            self._charge
        )
        return f"a pod with a device of its own {objection}" if objection else self._lack

    @cached_property
    def _spare(self) -> Spare:
        """The view still counts those of this task's placements that have just ended, or got their node."""
        spare = self._draft.view.spare_devices(builder_of(self._draft).own_needs())
        return replace(spare, pods=spare.pods + self._no_longer_asking)

    @cached_property
    def _charge(self) -> Charge:
        charge = builder_of(self._draft).own_charge()
        for retry in self._retries.values():  # webhooks may add to a pod, which only a refusal tells
            charge = charge.at_least(Charge.from_refusal(retry.message))
        return charge

    @cached_property
    def _outlook(self) -> Outlook | None:
        draft = self._draft
        if draft.status.finish_by is None:
            return None
        own = [each for each in draft.status.placements if each.own_device and each.node]
        allowance = draft.allowance.without_pods({each.pod for each in draft.status.placements})
        devices = int(min(len(own) + max(self._spare.pods, 0), allowance.room_for(self._charge)))
        hosts = draft.view.hosts().values()
        warming = (
            each
            for host in hosts
            for each in host.devices
            if each.closed and each.closed[0] is Reason.WARMING_UP
        )
        starting = self._spare.trainer_starting or any(self._demand.may_run_in(each.job) for each in warming)
        return outlook_of(draft, draft.status.finish_by, devices, trainer_starting=starting)

    @property
    def _has_waited(self) -> bool:
        since = self._draft.status.waiting_since
        return (
            self._max_wait is not None and since is not None and self._draft.reached(since + self._max_wait)
        )

    def _needs_device(self, place: Place, *, offered: bool) -> bool:
        return self._outlook is not None and needs_device(self._outlook, place, offered=offered)

    def _unplaced(self, due: list[int]) -> list[int]:
        placed = {each.index for each in self._draft.status.placements}
        return [index for index in due if index not in placed]

    def _is_movable(self, placement: Placement) -> bool:
        pod, report = self._draft.view.pods.get(placement.pod), self._draft.view.report_of(placement)
        ending = report is not None and (report.ended or report.eviction is not None)
        past_loop = 0 < placement.total_steps <= placement.steps
        return placement.eviction is None and pod is not None and pod.unended and not (ending or past_loop)

    def _is_starved(self, placement: Placement) -> bool:
        if self._max_wait is None or not placement.state:
            return False
        since = placement.worked_at or placement.placed_at
        return self._draft.reached(since + max(self._max_wait, _LEAST_STARVATION))

    def _would_starve(self, placement: Placement) -> bool:
        """Bubbles that it was placed in, and got nothing of, look no different now."""
        retry = self._retries.get(placement.index)
        starved = retry is not None and retry.message == _FOR_WAIT
        return starved and not self._draft.reached(placement.placed_at + _AFTER_STARVATION)

    def _is_unschedulable(self, placement: Placement) -> bool:
        pod = self._draft.view.pods.get(placement.pod)
        return bool(pod and pod.trouble and pod.trouble.reason is Reason.UNSCHEDULABLE)

    def _can_take(self, index: int, *, may_queue: bool = False, leaving: Placement | None = None) -> bool:
        """With `may_queue`, one pod may wait for the scheduler or an autoscaler though no device is free."""
        draft, retry = self._draft, self._retries.get(index)
        if (
            retry
            and retry.reason == EvictionReason.TRAINER_NEEDS_DEVICE
            and not draft.reached(retry.not_before + _AFTER_YIELDING)
        ):
            self._lack = "it has just given its device to a trainer"
        elif (
            retry
            and retry.reason == EvictionReason.UNSCHEDULABLE
            and not may_queue
            and not draft.reached(retry.not_before + _AFTER_REFUSAL)
        ):
            self._lack = retry.message
        elif objection := draft.allowance.without_pods({leaving.pod} if leaving else ()).objection_to(
            self._charge
        ):
            self._lack = f"a pod with a device of its own {objection}"
        elif trust_in(draft).pods:
            queueing = any(each.own_device and not each.node for each in draft.status.placements)
            if self._spare.pods > self._taken or (
                may_queue and not queueing and not self._spare.trainer_starting
            ):
                return True
            self._lack = f"no node that suits it has {draft.settings.backend.trainer_resource} free"
        return False

    def _take(self, index: int, cause: str) -> None:
        draft, last = self._draft, self._draft.status.last_placement
        placement = Placement(
            index=index,
            pod=pod_name(draft.task.metadata, index, draft.status.attempts + 1),
            own_device=True,
            node="",
            device="",
            device_index=0,
            job="",
            trainer_pod_uid="",
            quota_bytes=0,
            priority=self._demand.priority,
            placed_at=draft.now,
            runtime_class=last.runtime_class if last else None,
        )
        self._taken += 1
        draft.allowance = draft.allowance.with_pod(self._charge)
        placing.record(draft, placement, f"a device of its own, since {cause}")

    def _can_leave(self, placement: Placement) -> bool:
        """A program that cannot be resumed stays. A loop that has yet to save leaves only while young."""
        draft, retry = self._draft, self._retries.get(placement.index)
        # Until its loop reports, a program looks like a plain one.
        has_saved = retry is not None and retry.checkpointed_steps > 0
        if placement.state and not (has_saved or is_resumable(draft, placement)):
            return False
        young = progress.held_seconds(draft, placement) <= 2 * move_seconds(draft)
        return young or placement.checkpointed_steps > 0

    def _release(self, placement: Placement, claim: Claim | None) -> bool:
        draft = self._draft
        if self._is_unschedulable(placement) and claim:
            pod = draft.view.pods[placement.pod]
            trouble = pod.trouble
            if trouble and not trouble.on_every_node and draft.reached(pod.created_at + SCHEDULING_PATIENCE):
                evict(draft, placement, because(EvictionReason.UNSCHEDULABLE, f"its pod {trouble.message}"))
            return False
        if self._needs_device(Place.OWN_DEVICE, offered=claim is not None) or (
            self._has_waited and not claim
        ):
            return False
        seconds = progress.index_seconds(draft, placement)
        nearly_done = seconds and seconds * (1 - progress.fraction_of(draft, placement)) < move_seconds(draft)
        if nearly_done or not (claim or self._outlook):
            return False
        message = "there are bubbles for it again" if claim else "it has time to wait for bubbles"
        evict(draft, placement, because(EvictionReason.BUBBLES_SUFFICE, message))
        return True


def close_deadline(draft: TaskDraft) -> None:
    """Gives `OnTime` its last word when the task has ended, and takes it away from one with no deadline."""
    status = draft.status
    if status.finish_by and status.completion_time and status.holds(ConditionType.COMPLETE):
        met = status.completion_time <= status.finish_by
        message = (
            f"it was complete at {_when(status.completion_time)}, and was to be by {_when(status.finish_by)}"
        )
        draft.condition(ConditionType.ON_TIME, met, Reason.ON_SCHEDULE if met else Reason.LATE, message)
    elif status.finish_by is None or draft.finished or draft.task.spec.suspend:
        draft.set(conditions=tuple(each for each in status.conditions if each.type != ConditionType.ON_TIME))


def _when(moment: datetime | None) -> str:
    assert moment is not None
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
