"""The operator's loop: take a resource that is due, plan, write. A change only makes resources due."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from freeride_api.client import Api, ApiError
from freeride_api.fields import RunStatus
from freeride_api.job import JobStatus, PipelineTrainingJob
from freeride_api.kinds import JOBS, TASKS, Kind
from freeride_api.task import SideTask, TaskStatus
from freeride_operator import metrics
from freeride_operator.controller.cluster import Cluster
from freeride_operator.controller.queue import Rank, WorkQueue
from freeride_operator.controller.writer import Writer
from freeride_operator.jobs.planner import plan_job
from freeride_operator.kube.lease import Lease
from freeride_operator.placement.policy import Start, Wait, place
from freeride_operator.plan import Plan, Refusal, Resource, backoff
from freeride_operator.settings import Settings
from freeride_operator.tasks.placing import Queued
from freeride_operator.tasks.planner import plan_task
from freeride_operator.tasks.view import Claim

CONCURRENT_PLANS = 16
# Figures such as steps change all the time. Their writes are spaced out, the more so the more there are.
_FIGURES_SECONDS = 3
_FIGURE_WRITES_PER_SECOND = 20
_MAX_ERROR_SETBACKS = 4
_CONFLICT_SECONDS = 2
# Namespaces are in the queue too, under this and their name.
_NAMESPACE = "namespace/"

log = logging.getLogger(__name__)


@dataclass
class _Notes:
    """What the reconciler remembers of a resource between plans. Losing it loses nothing but time."""

    changed: bool = False
    timer: asyncio.TimerHandle | None = None
    opened_nodes: set[str] = field(default_factory=set)
    written_at: float = float("-inf")
    refusal: Refusal | None = None
    errors: int = 0

    def stop_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = None


class Reconciler:
    """Plans one resource at a time, on the event loop, and carries several plans out at once."""

    def __init__(self, api: Api, lease: Lease, settings: Settings) -> None:
        self.cluster = Cluster(settings, self)
        self._lease, self._settings = lease, settings
        self._writer = Writer(api, lease, self.cluster)
        self._queue = WorkQueue(self._rank)
        self._notes: defaultdict[str, _Notes] = defaultdict(_Notes)
        self._unfinished: set[str] = set()
        self._waiting: dict[str, Queued] = {}
        self._claims: dict[str, tuple[Claim, ...]] = {}
        metrics.QUEUE_LENGTH.set_function(lambda: len(self._waiting))

    def changed(self, uid: str) -> None:
        self._notes[uid].changed = True
        self._queue.add(uid)

    def progressed(self, uid: str) -> None:
        self._wake(uid, self._figures_seconds)

    def opened(self, node: str) -> None:
        for uid in self._waiting:
            self._notes[uid].opened_nodes.add(node)
            self._queue.add(uid)

    def allowance_changed(self, namespace: str) -> None:
        self._queue.add(_NAMESPACE + namespace)

    def quota_freed(self, job_uid: str) -> None:
        notes = self._notes[job_uid]
        if notes.refusal:
            notes.refusal = replace(notes.refusal, retry_at=datetime.min.replace(tzinfo=UTC))
            self.changed(job_uid)

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        await catch_up()
        slots = asyncio.Semaphore(CONCURRENT_PLANS)
        async with asyncio.TaskGroup() as writes:
            while True:
                await slots.acquire()
                uid = await self._queue.take()
                work = self._decide(uid)
                if work and self._lease.held:
                    self._reserve(*work)
                    writes.create_task(self._carry_out(*work)).add_done_callback(lambda _: slots.release())
                else:
                    if work:
                        # The plan may be out of date by the time that we may write.
                        await self._await_lease(catch_up)
                        self.changed(uid)
                    self._queue.done(uid)
                    slots.release()
                await asyncio.sleep(0)

    async def _await_lease(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        if not await asyncio.to_thread(self._lease.renew):
            while not await asyncio.to_thread(self._lease.take):
                await asyncio.sleep(1)
            await catch_up()

    @property
    def _figures_seconds(self) -> float:
        return max(_FIGURES_SECONDS, len(self._unfinished) / _FIGURE_WRITES_PER_SECOND)

    def _rank(self, uid: str) -> Rank:
        """Training first, then side tasks in the order in which they are to be given room."""
        task = self.cluster.tasks.items.get(uid)
        if task is None or task.metadata.creation_timestamp is None:
            return ()
        namespace = task.metadata.namespace
        priority, placed = (
            self._settings.capped(task.spec.priority, namespace),
            self.cluster.placed_in.count(namespace),
        )
        return -priority, placed, task.metadata.creation_timestamp.timestamp()

    def _share_quotas(self, namespace: str) -> None:
        """Wakes the side tasks that must give way to a trainer, and those for which there is room now."""
        allowance, until = self.cluster.namespaces.allowance(namespace)
        if until:
            self._wake(_NAMESPACE + namespace, (until - datetime.now(UTC)).total_seconds())
        for pod in (*allowance.victims, *allowance.surplus):
            self.changed(allowance.side_pods[pod].task_uid)
        for uid, queued in self._waiting.items():
            if queued.demand.namespace == namespace and queued.charge and not self._is_held_by_quota(queued):
                self.changed(uid)

    def _is_held_by_quota(self, queued: Queued) -> bool:
        allowance, _ = self.cluster.namespaces.allowance(queued.demand.namespace)
        return queued.charge is not None and bool(allowance.objection_to(queued.charge))

    def _decide(self, uid: str) -> tuple[Resource, Plan[Any]] | None:
        resource = self.cluster.jobs.items.get(uid) or self.cluster.tasks.items.get(uid)
        if resource is None or resource.metadata.deletion_timestamp:
            self._notes.pop(uid, _Notes()).stop_timer()
            self._unfinished.discard(uid)
            self._note_waiting(uid, None)
            if uid.startswith(_NAMESPACE):
                self._share_quotas(uid.removeprefix(_NAMESPACE))
            return None
        (self._unfinished.discard if resource.status.completion_time else self._unfinished.add)(uid)
        notes = self._notes[uid]
        try:
            if not self._is_worth_planning(uid, notes):
                return None
            plan = self._plan(resource, notes)
        except Exception:
            log.exception("cannot plan %s", resource.metadata.key)
            self._retry(resource)
            return None
        if plan.wake_at:
            self._wake(uid, (plan.wake_at - datetime.now(UTC)).total_seconds())
        if plan.acts or _decisions(plan.status) != _decisions(resource.status):
            return resource, plan
        if plan.status != resource.status:
            pause = notes.written_at + self._figures_seconds - time.monotonic()
            if pause <= 0:
                return resource, plan
            self._wake(uid, pause)
        return None

    def _wake(self, uid: str, delay_seconds: float) -> None:
        """Has it planned after this long, unless it is planned sooner anyway."""
        notes, loop = self._notes[uid], asyncio.get_running_loop()
        if notes.timer is None or loop.time() + delay_seconds < notes.timer.when():
            notes.stop_timer()
            notes.timer = loop.call_later(delay_seconds, self._ring, uid)

    def _ring(self, uid: str) -> None:
        self._notes[uid].timer = None
        self.changed(uid)

    def _is_worth_planning(self, uid: str, notes: _Notes) -> bool:
        """Whether it has changed, or room has appeared for it. It looks only at the nodes where room has."""
        opened, notes.opened_nodes = notes.opened_nodes, set()
        due, notes.changed, queued = notes.changed, False, self._waiting.get(uid)
        if not due and opened and queued:
            hosts = self.cluster.hosts()
            there = place(queued.demand, (hosts[node] for node in opened if node in hosts))
            if isinstance(there, Wait):
                due = bool(queued.claims) or there.is_nearer_than(queued.reason)
            else:
                due = bool(queued.claims) or not (isinstance(there, Start) and self._is_held_by_quota(queued))
            if not due:
                self.progressed(uid)
        if due:
            notes.stop_timer()
        return due

    def _plan(self, resource: Resource, notes: _Notes) -> Plan[Any]:
        now = datetime.now(UTC).replace(microsecond=0)
        if isinstance(resource, PipelineTrainingJob):
            return plan_job(resource, self.cluster.job_view(resource, notes.refusal), self._settings, now)
        uid = resource.metadata.uid
        claims = tuple(claim for owner, group in self._claims.items() if owner != uid for claim in group)
        view = self.cluster.task_view(resource, claims, notes.refusal)
        plan, queued = plan_task(resource, view, self._settings, now)
        self._note_waiting(uid, queued)
        return plan

    def _note_waiting(self, uid: str, queued: Queued | None) -> None:
        self._waiting.pop(uid, None)
        earlier, claims = self._claims.pop(uid, ()), queued.claims if queued else ()
        for node in {claim.node for claim in earlier} - {claim.node for claim in claims}:
            self.opened(node)
        if queued:
            self._waiting[uid] = queued
        if claims:
            self._claims[uid] = claims
        known = {victim for claim in earlier for victim in claim.victims}
        for task_uid, _ in {victim for claim in claims for victim in claim.victims} - known:
            self.changed(task_uid)

    def _reserve(self, resource: Resource, plan: Plan[Any]) -> None:
        """Counts new placements from now, ahead of their write. Ended ones count until that write."""
        if isinstance(resource, SideTask):
            known = {placement.pod for placement in resource.status.placements}
            if fresh := tuple(each for each in plan.status.placements if each.pod not in known):
                status = resource.status.but(placements=resource.status.placements + fresh)
                self.cluster.tasks.set(resource.metadata.uid, resource.but(status=status))

    async def _carry_out(self, resource: Resource, plan: Plan[Any]) -> None:
        kind, metadata = _kind_of(resource), resource.metadata
        notes = self._notes[metadata.uid]
        try:
            if plan.status != resource.status:
                await self._write_status(resource, plan)
                notes.written_at = time.monotonic()
            refusal = await self._writer.act(kind, metadata, plan, notes.refusal)
            # A job's refusal stands until it next tries. A task's has gone into its status with this plan.
            if plan.create or kind is TASKS:
                notes.refusal = refusal
            notes.errors = 0
            if plan.acts:
                self.changed(metadata.uid)
        except ApiError as error:
            if error.is_outdated:
                # The watch will bring what is newer, if it has not already.
                newer = int(metadata.resource_version) + 1
                notes.changed = self.cluster.caches[kind].has_seen(metadata.uid, newer)
                self._wake(metadata.uid, _CONFLICT_SECONDS)
            else:
                log.warning("cannot reconcile %s %s: %s", kind.name, metadata.key, error)
                self._retry(resource)
        except Exception:
            log.exception("cannot reconcile %s %s", kind.name, metadata.key)
            self._retry(resource)
        finally:
            self._queue.done(metadata.uid)

    async def _write_status(self, resource: Resource, plan: Plan[Any]) -> None:
        metadata = resource.metadata
        try:
            await self._writer.write_status(_kind_of(resource), metadata, plan.status.to_json())
        finally:
            current = self.cluster.tasks.items.get(metadata.uid)
            if isinstance(resource, SideTask) and current and current.metadata == metadata:
                self.cluster.tasks.set(metadata.uid, resource)  # takes the reservation back
        first = isinstance(resource, SideTask) and plan.status.start_time and not resource.status.start_time
        if first and metadata.creation_timestamp:
            metrics.QUEUE_WAIT.observe((plan.status.start_time - metadata.creation_timestamp).total_seconds())

    def _retry(self, resource: Resource) -> None:
        metrics.RECONCILE_ERRORS.labels(_kind_of(resource).name).inc()
        notes = self._notes[resource.metadata.uid]
        notes.errors += 1
        notes.changed = False
        self._wake(resource.metadata.uid, backoff(min(notes.errors, _MAX_ERROR_SETBACKS)).total_seconds())


def _kind_of(resource: Resource) -> Kind:
    return TASKS if isinstance(resource, SideTask) else JOBS


def _decisions(status: RunStatus) -> object:
    """What must be written at once. The rest is figures and messages."""
    conditions = [(each.status, each.reason) for each in status.conditions]
    common = status.phase, status.observed_generation, conditions
    if isinstance(status, JobStatus):
        return common, status.ready, status.workers, [(stage.device, stage.state) for stage in status.stages]
    assert isinstance(status, TaskStatus)
    return common, [
        (each.pod, each.pod_uid, each.node, each.notice, each.eviction, bool(each.state), each.steps > 0)
        for each in status.placements
    ]
