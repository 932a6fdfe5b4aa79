"""The one loop: take a resource that is due, plan, write. Every change only makes resources due."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from freeride_api.fields import RunStatus
from freeride_api.job import JobStatus, PipelineTrainingJob
from freeride_api.task import SideTask, TaskStatus
from freeride_operator import api, metrics
from freeride_operator.agenda import Agenda, Rank
from freeride_operator.api import Api, ApiError, UnavailableError
from freeride_operator.cluster import Cluster
from freeride_operator.jobs.planner import plan_job
from freeride_operator.lease import Lease
from freeride_operator.placement.policy import Start, Wait, place
from freeride_operator.plan import Plan, Refusal, backoff
from freeride_operator.settings import Settings
from freeride_operator.tasks.planner import Queued, plan_task
from freeride_operator.tasks.view import Claim
from freeride_operator.writer import Writer

Resource = PipelineTrainingJob | SideTask

_CONCURRENT_PLANS = 16
# Figures such as steps change all the time. Their writes are spaced out, the more so the more there are.
_FIGURES_SECONDS = 3
_FIGURE_WRITES_PER_SECOND = 20
_MAX_ERROR_SETBACKS = 4
_CONFLICT_SECONDS = 2
# Namespaces are on the agenda too, under this and their name.
_NAMESPACE = "namespace/"

log = logging.getLogger(__name__)


@dataclass
class _Memo:
    """What is remembered of a resource between plans. Losing it loses nothing but time."""

    changed: bool = False
    due_at: float | None = None
    opened_nodes: set[str] = field(default_factory=set)
    written_at: float = float("-inf")
    refusal: Refusal | None = None
    errors: int = 0


class Reconciler:
    def __init__(self, client: Api, lease: Lease, settings: Settings) -> None:
        self.cluster = Cluster(settings, self)
        self._lease = lease
        self._settings = settings
        self._writer = Writer(client, self.cluster)
        self._agenda = Agenda(self._rank)
        self._memos: dict[str, _Memo] = {}
        self._unfinished: set[str] = set()
        self._queued: dict[str, Queued] = {}
        self._claims: dict[str, tuple[Claim, ...]] = {}
        metrics.QUEUE_LENGTH.set_function(lambda: len(self._queued))

    def changed(self, uid: str) -> None:
        self._memo(uid).changed = True
        self._agenda.add(uid)

    def progressed(self, uid: str) -> None:
        self._wake(uid, self._figures_seconds)

    def opened(self, node: str) -> None:
        for uid in self._queued:
            self._memo(uid).opened_nodes.add(node)
            self._agenda.add(uid)

    def allowance_changed(self, namespace: str) -> None:
        self._agenda.add(_NAMESPACE + namespace)

    def quota_freed(self, job_uid: str) -> None:
        memo = self._memo(job_uid)
        if memo.refusal:
            memo.refusal = replace(memo.refusal, retry_at=datetime.min.replace(tzinfo=UTC))
            self.changed(job_uid)

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        await catch_up()
        slots = asyncio.Semaphore(_CONCURRENT_PLANS)
        async with asyncio.TaskGroup() as writes:
            while True:
                await slots.acquire()
                uid = await self._agenda.take()
                if uid.startswith(_NAMESPACE):
                    self._share_quotas(uid.removeprefix(_NAMESPACE))
                    work = None
                else:
                    work = self._decide(uid)
                if work and self._lease.held:
                    self._reserve(*work)
                    writes.create_task(self._carry_out(*work)).add_done_callback(lambda _: slots.release())
                else:
                    if work:
                        # The plan may be out of date by the time that we may write.
                        if await self._lease.acquire():
                            await catch_up()
                        self.changed(uid)
                    self._agenda.done(uid)
                    slots.release()
                await asyncio.sleep(0)

    @property
    def _figures_seconds(self) -> float:
        return max(_FIGURES_SECONDS, len(self._unfinished) / _FIGURE_WRITES_PER_SECOND)

    def _memo(self, uid: str) -> _Memo:
        if uid not in self._memos:
            self._memos[uid] = _Memo()
        return self._memos[uid]

    def _rank(self, uid: str) -> Rank:
        """Training first, then side tasks in the order in which they are to be given room."""
        task = self.cluster.tasks.items.get(uid)
        if task is None or task.metadata.creation_timestamp is None:
            return ()
        return -self._settings.capped(task.spec.priority), task.metadata.creation_timestamp.timestamp()

    def _share_quotas(self, namespace: str) -> None:
        """Wakes the side tasks that must give way to a trainer, and those for which there is room now."""
        allowance, until = self.cluster.namespaces.allowance(namespace)
        if until:
            self._agenda.add(_NAMESPACE + namespace, (until - datetime.now(UTC)).total_seconds())
        for pod in allowance.victims:
            self.changed(allowance.side_pods[pod].task_uid)
        for uid, queued in self._queued.items():
            if queued.demand.namespace == namespace and queued.charge and not self._is_held_by_quota(queued):
                self.changed(uid)

    def _is_held_by_quota(self, queued: Queued) -> bool:
        allowance, _ = self.cluster.namespaces.allowance(queued.demand.namespace)
        return queued.charge is not None and bool(allowance.objection_to(queued.charge))

    def _decide(self, uid: str) -> tuple[Resource, Plan[Any]] | None:
        resource = self.cluster.jobs.items.get(uid) or self.cluster.tasks.items.get(uid)
        if resource is None or resource.metadata.deletion_timestamp:
            self._memos.pop(uid, None)
            self._unfinished.discard(uid)
            self._enqueue(uid, None)
            return None
        (self._unfinished.discard if resource.status.completion_time else self._unfinished.add)(uid)
        memo = self._memo(uid)
        try:
            if not self._is_worth_planning(uid, memo):
                return None
            plan = self._plan(resource, memo)
        except Exception:
            log.exception("cannot plan %s", resource.metadata.key)
            self._retry(resource)
            return None
        if plan.wake_at:
            self._wake(uid, (plan.wake_at - datetime.now(UTC)).total_seconds())
        if plan.acts or _gist(plan.status) != _gist(resource.status):
            return resource, plan
        if plan.status != resource.status:
            pause = memo.written_at + self._figures_seconds - time.monotonic()
            if pause <= 0:
                return resource, plan
            self._wake(uid, pause)
        return None

    def _wake(self, uid: str, delay_seconds: float) -> None:
        memo, delay_seconds = self._memo(uid), max(delay_seconds, 0)
        moment = time.monotonic() + delay_seconds
        if memo.due_at is None or moment < memo.due_at:
            memo.due_at = moment
            self._agenda.add(uid, delay_seconds)

    def _is_worth_planning(self, uid: str, memo: _Memo) -> bool:
        """When room appears on one node, each waiting task looks there alone, not over the cluster."""
        opened, memo.opened_nodes = memo.opened_nodes, set()
        due = memo.due_at is not None and memo.due_at <= time.monotonic()
        queued = self._queued.get(uid)
        if not (memo.changed or due) and opened and queued:
            hosts = self.cluster.hosts()
            there = place(queued.demand, (hosts[node] for node in opened if node in hosts))
            if isinstance(there, Wait):
                due = bool(queued.claims) or there.is_nearer_than(queued.reason)
            else:
                due = bool(queued.claims) or not (isinstance(there, Start) and self._is_held_by_quota(queued))
            if not due:
                self.progressed(uid)
        if memo.changed or due:
            memo.changed, memo.due_at = False, None
            return True
        if memo.due_at is not None:
            self._agenda.add(uid, memo.due_at - time.monotonic())
        return False

    def _plan(self, resource: Resource, memo: _Memo) -> Plan[Any]:
        now = datetime.now(UTC).replace(microsecond=0)
        if isinstance(resource, PipelineTrainingJob):
            return plan_job(resource, self.cluster.job_view(resource, memo.refusal), self._settings, now)
        uid = resource.metadata.uid
        claims = tuple(claim for owner, group in self._claims.items() if owner != uid for claim in group)
        plan, queued = plan_task(
            resource, self.cluster.task_view(resource, claims, memo.refusal), self._settings, now
        )
        self._enqueue(uid, queued)
        return plan

    def _enqueue(self, uid: str, queued: Queued | None) -> None:
        self._queued.pop(uid, None)
        earlier, claims = self._claims.pop(uid, ()), queued.claims if queued else ()
        for node in {claim.node for claim in earlier} - {claim.node for claim in claims}:
            self.opened(node)
        if queued:
            self._queued[uid] = queued
        if claims:
            self._claims[uid] = claims
        for task_uid, _ in _victims(claims) - _victims(earlier):
            self.changed(task_uid)

    def _reserve(self, resource: Resource, plan: Plan[Any]) -> None:
        """New placements count from now, though their write is still to come. Ended ones count until then."""
        if isinstance(resource, SideTask):
            known = {placement.pod for placement in resource.status.placements}
            if fresh := tuple(each for each in plan.status.placements if each.pod not in known):
                status = resource.status.but(placements=resource.status.placements + fresh)
                self.cluster.tasks.set(resource.metadata.uid, resource.but(status=status))

    async def _carry_out(self, resource: Resource, plan: Plan[Any]) -> None:
        kind, metadata = _kind_of(resource), resource.metadata
        memo = self._memo(metadata.uid)
        try:
            if plan.status != resource.status:
                await self._write_status(resource, plan)
                memo.written_at = time.monotonic()
            refusal = await self._writer.act(kind, metadata, plan, memo.refusal)
            # A job's refusal stands until it next tries. A task's has gone into its status with this plan.
            if plan.create or kind is api.TASKS:
                memo.refusal = refusal
            memo.errors = 0
            if plan.acts:
                self.changed(metadata.uid)
        except (ApiError, UnavailableError) as error:
            if isinstance(error, ApiError) and error.is_outdated:
                # The watch will bring what is newer, if it has not already.
                memo.changed = self.cluster.caches[kind].has_seen(
                    metadata.uid, int(metadata.resource_version) + 1
                )
                self._wake(metadata.uid, _CONFLICT_SECONDS)
            else:
                log.warning("cannot reconcile %s %s: %s", kind.name, metadata.key, error)
                self._retry(resource)
        except Exception:
            log.exception("cannot reconcile %s %s", kind.name, metadata.key)
            self._retry(resource)
        finally:
            self._agenda.done(metadata.uid)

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
        memo = self._memo(resource.metadata.uid)
        memo.errors += 1
        memo.changed = False
        self._wake(resource.metadata.uid, backoff(min(memo.errors, _MAX_ERROR_SETBACKS)).total_seconds())


def _kind_of(resource: Resource) -> api.Kind:
    return api.TASKS if isinstance(resource, SideTask) else api.JOBS


def _victims(claims: tuple[Claim, ...]) -> set[tuple[str, str]]:
    return {(victim.task_uid, victim.pod) for claim in claims for victim, _ in claim.victims}


def _gist(status: RunStatus) -> object:
    """What must be written at once. The rest is figures and messages."""
    common = (
        status.phase,
        status.observed_generation,
        [(each.status, each.reason) for each in status.conditions],
    )
    if isinstance(status, JobStatus):
        return common, status.ready, status.workers, [(stage.device, stage.state) for stage in status.stages]
    assert isinstance(status, TaskStatus)
    return common, [
        (each.pod, each.pod_uid, each.eviction, bool(each.state), each.steps > 0)
        for each in status.placements
    ]
