"""Keeps as many of a side task's indexes placed as it asks for, until each has succeeded."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from freeride_api.indexes import parse_indexes
from freeride_api.names import ConditionType, Phase, Reason
from freeride_api.node import Eviction
from freeride_api.quantity import format_bytes
from freeride_api.states import EvictionReason, Gate
from freeride_api.task import Placement, Profile, SideTask, TaskStatus
from freeride_operator.objects.charges import Charge
from freeride_operator.objects.pods import first_trouble
from freeride_operator.objects.templates import TemplateError, pod_name
from freeride_operator.placement.hosts import Demand, Host, SidePod
from freeride_operator.placement.policy import MakeRoom, Start, Wait, has_untried_device, place
from freeride_operator.plan import Plan
from freeride_operator.settings import SWITCHED_OFF, Settings
from freeride_operator.tasks import checkpoints, profiling
from freeride_operator.tasks.attempts import conclude, follow_attempts, report_stalls
from freeride_operator.tasks.endings import because
from freeride_operator.tasks.manifests import PodBuilder
from freeride_operator.tasks.starting import forget_start_failure, trust_in
from freeride_operator.tasks.view import Claim, TaskDraft, TaskView

# A wide task is placed over several plans, so that others get their turn between them.
_PLACEMENTS_PER_PLAN = 16
_MAX_UNFIT_DEVICES = 8


@dataclass(frozen=True)
class Queued:
    """What a task still waits for, so that it can be woken when that appears."""

    demand: Demand
    reason: Reason
    claims: tuple[Claim, ...]
    charge: Charge | None = None  # of the pod for which a ResourceQuota has no room


def plan_task(
    task: SideTask, view: TaskView, settings: Settings, now: datetime
) -> tuple[Plan[TaskStatus], Queued | None]:
    draft = TaskDraft(task, view, settings, now)
    if task.status.observed_generation != task.metadata.generation:
        # An edit may be the remedy, and should not have to sit out a delay.
        draft.set(
            retries=tuple(retry.but(not_before=min(now, retry.not_before)) for retry in task.status.retries),
            start_failure=None,
            unfit_devices=(),
        )
    forget_start_failure(draft)
    follow_attempts(draft)
    conclude(draft)
    try:
        queued = _run(draft) if draft.may_run(view.refusal) else None
    except TemplateError as error:
        queued = None
        draft.fail(Reason.INVALID_TEMPLATE, str(error))
    if draft.finished or task.spec.suspend:
        _rest(draft)
    placed = {placement.pod for placement in draft.status.placements}
    draft.retire(pod for pod in view.pods.values() if pod.name not in placed)
    draft.hurry(pod for pod in view.pods.values() if pod.name in view.allowance.victims)
    report_stalls(draft)
    _total(draft)
    return draft.plan(), queued


def _rest(draft: TaskDraft) -> None:
    running = draft.status.condition(ConditionType.RUNNING)
    assert running is not None
    draft.condition(ConditionType.PLACED, False, running.reason, running.message)
    draft.set(obstacles=(), avoided_nodes=())
    draft.enforce_ttl()


def _run(draft: TaskDraft) -> Queued | None:
    avoided = tuple(each for each in draft.status.avoided_nodes if not draft.reached(each.until))
    draft.set(avoided_nodes=avoided)
    demand = _demand(draft)
    if draft.status.unfit_devices not in ((), draft.before.unfit_devices) and _fits_nowhere(draft, demand):
        if not draft.status.succeeded:
            draft.fail(Reason.CANNOT_FIT, draft.status.unfit_devices[-1].message)
            return None
        # An index that has succeeded shows that it can fit, if not everywhere and always.
        draft.set(unfit_devices=())
        demand = replace(demand, unfit_devices={})
    checkpoints.warn_of_capped_grace(draft)
    due, wait = _unplaced_indexes(draft)
    queued = None
    if due and not draft.settings.harvest:
        wait = Wait(Reason.HARVEST_DISABLED, SWITCHED_OFF)
    # Another index would fail to start just as the one that sits out a delay did.
    elif due and not (wait and draft.status.start_failure):
        blocked, queued = _place(draft, due, demand)
        wait = blocked or wait
    unmade = [each for each in draft.status.placements if each.pod_uid is None and each.eviction is None]
    draft.create(_builder(draft).pod(each, draft.view.node_status(each.node)) for each in unmade)
    _describe(draft, wait)
    return queued


def _builder(draft: TaskDraft) -> PodBuilder:
    return PodBuilder(draft.task, draft.settings, draft.view.limit_ranges)


def _fits_nowhere(draft: TaskDraft, demand: Demand) -> bool:
    tried = len(demand.unfit_devices)
    return tried >= _MAX_UNFIT_DEVICES or not has_untried_device(demand, draft.view.hosts().values())


def _demand(draft: TaskDraft) -> Demand:
    task, status, profile = draft.task, draft.status, draft.status.profile or Profile()
    memory_bytes, unknown = profiling.wanted_bytes(task, profile)
    return Demand(
        task_uid=task.metadata.uid,
        namespace=task.metadata.namespace,
        memory_bytes=memory_bytes,
        profiling=unknown,
        priority=draft.settings.capped(task.spec.priority),
        job_selector=task.spec.job_selector,
        needs=_builder(draft).needs(),
        step_seconds=profile.step_seconds if profile.gate == Gate.STEP else None,
        avoided_nodes={each.node: f"is passed over, because {each.message}" for each in status.avoided_nodes},
        unfit_devices={(each.device, each.trainer_pod_uid): each.message for each in status.unfit_devices},
    )


def _unplaced_indexes(draft: TaskDraft) -> tuple[list[int], Wait | None]:
    """An index that sits out a delay keeps its turn: otherwise a fault would burn through all the others."""
    status = draft.status
    ended = parse_indexes(status.completed_indexes) | parse_indexes(status.failed_indexes)
    taken = ended | {placement.index for placement in status.placements}
    open_indexes = (index for index in range(draft.task.spec.completions) if index not in taken)
    retries = {retry.index: retry for retry in status.retries}
    due, wait = [], None
    for index in islice(open_indexes, max(draft.task.spec.parallelism - len(status.placements), 0)):
        retry = retries.get(index)
        if retry is None or draft.reached(retry.not_before):
            due.append(index)
        elif retry.reason == Reason.CREATE_FAILED:
            wait = Wait(Reason.CREATE_FAILED, retry.message)
        else:
            when = f"index {index} is tried again at {retry.not_before:%H:%M:%S} UTC"
            wait = Wait(Reason.BACKING_OFF, f"{when}. {retry.reason}: {retry.message}")
    return due, wait


def _place(draft: TaskDraft, due: list[int], demand: Demand) -> tuple[Wait | None, Queued | None]:
    hosts, allowance, trust = _hosts_for(draft, demand), draft.view.allowance, trust_in(draft)
    claims: list[Claim] = []
    awaiting: Wait | None = None

    def blocked(wait: Wait, charge: Charge | None = None) -> tuple[Wait, Queued]:
        return awaiting or wait, Queued(demand, (awaiting or wait).reason, tuple(claims), charge)

    for index in due[:_PLACEMENTS_PER_PLAN]:
        if not trust.pods:
            wait = Wait(Reason.PODS_STARTING, "its other indexes wait until a pod has started")
            return blocked(awaiting) if awaiting else (wait, None)
        demand = replace(demand, may_evict=trust.evictions > 0)
        decision = _decide(draft, demand, hosts)
        if isinstance(decision, Wait) and not _waited_on_quota(draft):
            return blocked(decision)
        if allowance.free:
            charge = _charge(draft, demand, decision)
            if isinstance(decision, MakeRoom):
                allowance = allowance.without_pods({each.pod for each in decision.leaving})
            if objection := allowance.objection_to(charge):
                return blocked(Wait(Reason.RESOURCE_QUOTA_FULL, objection), charge)
            allowance = allowance.with_pod(charge)
        if isinstance(decision, Wait):
            return blocked(decision)
        name, device_id = decision.host.node.name, decision.device.id
        pod = pod_name(draft.task.metadata, index, draft.status.attempts + 1)
        side_pod = SidePod(demand.task_uid, pod, decision.quota_bytes, demand.priority, demand.needs.requests)
        hosts[name], trust = decision.host.with_side_pod(device_id, side_pod), trust.after_one()
        if isinstance(decision, Start):
            _record(draft, index, side_pod, decision, profiled=demand.profiling)
            draft.enforce_deadline()
        else:
            notices = {(each.task_uid, each.pod): _notice(each, demand) for each in decision.victims}
            claims.append(Claim(name, device_id, side_pod, notices))
            awaiting = awaiting or _awaiting(decision)
    return blocked(awaiting) if awaiting else (None, None)


def _decide(draft: TaskDraft, demand: Demand, hosts: dict[str, Host]) -> Start | MakeRoom | Wait:
    """The node may be why a pod could not start, so the next one tries another if it can."""
    if failure := draft.status.start_failure:
        elsewhere = place(demand, (host for name, host in hosts.items() if name != failure.node))
        if isinstance(elsewhere, Start):
            return elsewhere
    return place(demand, hosts.values())


def _waited_on_quota(draft: TaskDraft) -> bool:
    """A task keeps the reason that it gives for as long as that holds, since each change is a write."""
    placed = draft.before.condition(ConditionType.PLACED)
    return placed is not None and placed.reason == Reason.RESOURCE_QUOTA_FULL


def _charge(draft: TaskDraft, demand: Demand, decision: Start | MakeRoom | Wait) -> Charge:
    if isinstance(decision, Wait):
        charge = _builder(draft).charge(demand.memory_bytes)
    else:
        charge = _builder(draft).charge(decision.quota_bytes, decision.device.index)
    # Webhooks may add to a pod, which only a refusal tells.
    for retry in draft.status.retries:
        charge = charge.at_least(Charge.from_refusal(retry.message))
    return charge


def _hosts_for(draft: TaskDraft, demand: Demand) -> dict[str, Host]:
    hosts = dict(draft.view.hosts())
    kept = {placement.pod for placement in draft.status.placements}
    for ended in draft.before.placements:
        if ended.pod not in kept and (host := hosts.get(ended.node)):
            side_pods = (each for device in host.devices for each in device.side_pods)
            own = [each for each in side_pods if (each.task_uid, each.pod) == (demand.task_uid, ended.pod)]
            hosts[ended.node] = host.without(own)
    for claim in draft.view.claims:
        if claim.side_pod.priority >= demand.priority and claim.node in hosts:
            hosts[claim.node] = hosts[claim.node].with_side_pod(claim.device, claim.side_pod)
    return hosts


def _record(draft: TaskDraft, index: int, side_pod: SidePod, start: Start, *, profiled: bool) -> None:
    task, device = draft.task, start.device
    placement = Placement(
        index=index,
        pod=side_pod.pod,
        node=start.host.node.name,
        device=device.id,
        device_index=device.index,
        job=device.job.metadata.key,
        trainer_pod_uid=device.trainer_pod_uid,
        stages=device.stages,
        quota_bytes=start.quota_bytes,
        thread_percent=task.spec.gpu_thread_percent,
        priority=side_pod.priority,
        pause_timeout=task.spec.pause_timeout,
        suspend_mode=task.spec.suspend_mode,
        profiling=profiled,
        placed_at=draft.now,
    )
    draft.start()
    draft.set(placements=(*draft.status.placements, placement), attempts=draft.status.attempts + 1)
    size = format_bytes(start.quota_bytes)
    quota = f"to be profiled under a cap of {size}" if profiled else f"with a quota of {size}"
    draft.event(Reason.PLACED, f"index {index} runs on {device} ({device.id} on {placement.node}), {quota}")


def _notice(victim: SidePod, demand: Demand) -> Eviction:
    # The other task goes unnamed: it may be another tenant's.
    if victim.priority < demand.priority:
        return because(EvictionReason.PREEMPTED, f"a task of priority {demand.priority} needs its room")
    message = f"another task needs the {format_bytes(victim.spare_bytes)} that its profile shows it can spare"
    return because(EvictionReason.QUOTA_CHANGED, message)


def _awaiting(decision: MakeRoom) -> Wait:
    message = f"needs {format_bytes(decision.quota_bytes)}; side pods still to leave: {len(decision.leaving)}"
    return Wait(Reason.AWAITING_EVICTION, f"{message} ({decision.device})")


def _describe(draft: TaskDraft, wait: Wait | None) -> None:
    view, placements = draft.view, draft.status.placements
    staying = [placement for placement in placements if placement.eviction is None]
    pods = [view.pods[placement.pod] for placement in staying if placement.pod in view.pods]
    if wait is None and not staying:
        wait = Wait(Reason.AWAITING_EVICTION, "waiting for its evicted pod to stop")
    draft.set(obstacles=wait.obstacles if wait else ())
    if wait:
        draft.condition(ConditionType.PLACED, False, wait.reason, wait.message)
    else:
        draft.condition(ConditionType.PLACED, True, Reason.PLACED, f"indexes placed: {len(staying)}")
    # A pod that has exited counts until its verdict is in.
    if running := sum(pod.running or pod.finished or pod.exit is not None for pod in pods):
        profiled = draft.status.profile and draft.status.profile.quota_bytes
        unknown = not profiled and any(each.profiling for each in staying)
        reason = Reason.PROFILING if unknown else Reason.PODS_RUNNING
        message = f"{running} of {len(staying)} placed pods are running"
        if absences := [view.absences[each.node] for each in staying if each.node in view.absences]:
            reason, message = Reason.SIDECAR_LOST, f"{message}, but {absences[0].message}"
        draft.phase(Phase.RUNNING, reason, message)
    elif trouble := first_trouble(pods):
        draft.pending(trouble.reason, trouble.message)
    elif failure := draft.status.start_failure:
        draft.pending(failure.reason, failure.message)
    elif staying:
        draft.pending(Reason.PODS_STARTING, f"pod {staying[0].pod} is starting on {staying[0].node}")
    elif wait:
        draft.pending(wait.reason, wait.message)


def _total(draft: TaskDraft) -> None:
    status = draft.status
    steps = {retry.index: retry.checkpointed_steps for retry in status.retries}
    for placement in status.placements:
        steps[placement.index] = max(placement.steps, steps.get(placement.index, 0))
    draft.set(
        completed=f"{status.succeeded}/{draft.task.spec.completions}",
        active=len(status.placements),
        steps=status.completed_steps + sum(steps.values()),
        steps_per_second=round(sum(placement.steps_per_second for placement in status.placements), 2),
    )
