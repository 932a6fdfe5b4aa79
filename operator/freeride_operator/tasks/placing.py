"""Finds bubbles for a task's indexes, and records where each goes."""

from dataclasses import dataclass, replace

from freeride_api.names import ConditionType, Reason
from freeride_api.node import Eviction
from freeride_api.quantity import format_bytes
from freeride_api.states import EvictionReason, Gate
from freeride_api.task import Placement, Profile
from freeride_operator.objects.charges import Charge
from freeride_operator.objects.templates import pod_name
from freeride_operator.placement.hosts import Demand, Device, Host, SidePod
from freeride_operator.placement.policy import MakeRoom, Start, Wait, place
from freeride_operator.quotas.allowance import Allowance
from freeride_operator.tasks import profiling
from freeride_operator.tasks.endings import because
from freeride_operator.tasks.manifests import builder_of
from freeride_operator.tasks.starting import trust_in
from freeride_operator.tasks.view import Claim, TaskDraft

# A wide task is placed over several plans, so that others get their turn between them.
PLACEMENTS_PER_PLAN = 16


@dataclass(frozen=True)
class Queued:
    """What a task still waits for, so that it can be woken when that appears."""

    demand: Demand
    reason: Reason
    claims: tuple[Claim, ...]
    charge: Charge | None = None  # of the pod for which a ResourceQuota has no room


def demand_of(draft: TaskDraft) -> Demand:
    task, status, profile = draft.task, draft.status, draft.status.profile or Profile()
    memory_bytes, unknown = profiling.wanted_bytes(task, profile)
    return Demand(
        task_uid=task.metadata.uid,
        namespace=task.metadata.namespace,
        memory_bytes=memory_bytes,
        profiling=unknown,
        priority=draft.settings.capped(task.spec.priority, task.metadata.namespace),
        job_selector=task.spec.job_selector,
        needs=builder_of(draft).needs(),
        step_seconds=profile.step_seconds if profile.gate == Gate.STEP else None,
        avoided_nodes={each.node: f"is passed over, because {each.message}" for each in status.avoided_nodes},
        unfit_devices={(each.device, each.trainer_pod_uid): each.message for each in status.unfit_devices},
        host_bytes=0 if unknown else builder_of(draft).host_bytes(memory_bytes),
    )


def place_in_bubbles(draft: TaskDraft, due: list[int], demand: Demand) -> tuple[Wait | None, Queued | None]:
    hosts, trust = _hosts_for(draft, demand), trust_in(draft)
    claims: list[Claim] = []
    awaiting: Wait | None = None

    def blocked(wait: Wait, charge: Charge | None = None) -> tuple[Wait, Queued]:
        return awaiting or wait, Queued(demand, (awaiting or wait).reason, tuple(claims), charge)

    allowance = draft.allowance
    for position, index in enumerate(due[:PLACEMENTS_PER_PLAN]):
        if not trust.pods:
            wait = Wait(Reason.PODS_STARTING, "its other indexes wait until a pod has started")
            return blocked(awaiting) if awaiting else (wait, None)
        demand = _affordable(
            draft, replace(demand, may_evict=trust.evictions > 0), allowance, len(due) - position
        )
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
            if isinstance(decision, Start):
                draft.allowance = draft.allowance.with_pod(charge)
        if isinstance(decision, Wait):
            return blocked(decision)
        name = decision.host.node.name
        side_pod = _side_pod(
            demand, decision, pod_name(draft.task.metadata, index, draft.status.attempts + 1)
        )
        hosts[name], trust = hosts[name].with_side_pod(decision.device.id, side_pod), trust.after_one()
        if isinstance(decision, Start):
            _record(draft, index, side_pod, decision, profiled=demand.profiling)
        else:
            claims.append(_claim(demand, decision, side_pod))
            awaiting = awaiting or _awaiting(decision)
    return blocked(awaiting) if awaiting else (None, None)


def bubbles_for(draft: TaskDraft, demand: Demand, placement: Placement) -> Claim | None:
    """The room that this pod's index could have in bubbles, where no task of higher rank would take them."""
    allowance = draft.allowance.without_pods({placement.pod})
    demand = _affordable(draft, demand, allowance, pods=1)
    decision = _decide(draft, demand, _hosts_for(draft, demand))
    if isinstance(decision, Wait) or (
        allowance.free and allowance.objection_to(_charge(draft, demand, decision))
    ):
        return None
    device = decision.device
    if any(device.rank_of(each) > device.rank_of(demand) for each in device.side_pods if not each.leaving):
        return None
    return _claim(demand, decision, _side_pod(demand, decision, placement.pod))


def record(draft: TaskDraft, placement: Placement, where: str) -> None:
    draft.start()
    placement = placement.but(revision=draft.status.revision)
    draft.set(placements=(*draft.status.placements, placement), attempts=draft.status.attempts + 1)
    draft.event(Reason.PLACED, f"index {placement.index} runs on {where}")
    draft.enforce_deadline()


def _affordable(draft: TaskDraft, demand: Demand, allowance: Allowance, pods: int) -> Demand:
    """A pod does without host memory to be parked in, if that lets more of these `pods` into a quota."""
    if not (demand.host_bytes and allowance.free):
        return demand
    plain, parking = (
        builder_of(draft).charge(demand.memory_bytes, host_bytes=each) for each in (0, demand.host_bytes)
    )
    crowds_out = allowance.room_for(parking) < min(pods, allowance.room_for(plain))
    return replace(demand, host_bytes=0) if crowds_out or allowance.objection_to(parking) else demand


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
        charge = builder_of(draft).charge(demand.memory_bytes)
    else:
        host_bytes = _host_bytes(demand, decision)
        charge = builder_of(draft).charge(decision.quota_bytes, decision.device.index, host_bytes)
    # Webhooks may add to a pod, which only a refusal tells.
    for retry in draft.status.retries:
        if (refused := Charge.from_refusal(retry.message)) and not refused.has_device:
            charge = charge.at_least(refused)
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
        devices = hosts[claim.node].devices if claim.node in hosts else ()
        if any(
            each.id == claim.device and each.rank_of(claim.side_pod) >= each.rank_of(demand)
            for each in devices
        ):
            hosts[claim.node] = hosts[claim.node].with_side_pod(claim.device, claim.side_pod)
    return hosts


def _host_bytes(demand: Demand, decision: Start | MakeRoom) -> int:
    return demand.host_bytes if demand.can_park_on(decision.host) else 0


def _side_pod(demand: Demand, decision: Start | MakeRoom, pod: str) -> SidePod:
    host_bytes = _host_bytes(demand, decision)
    return SidePod(
        demand.task_uid,
        pod,
        decision.quota_bytes,
        demand.priority,
        demand.needs.with_memory(host_bytes).requests,
        namespace=demand.namespace,
        can_park=bool(host_bytes),
    )


def _claim(demand: Demand, decision: Start | MakeRoom, side_pod: SidePod) -> Claim:
    victims = decision.victims if isinstance(decision, MakeRoom) else ()
    notices = {(each.task_uid, each.pod): _notice(each, demand, decision.device) for each in victims}
    return Claim(decision.host.node.name, decision.device.id, side_pod, notices)


def _record(draft: TaskDraft, index: int, side_pod: SidePod, start: Start, *, profiled: bool) -> None:
    task, device, node = draft.task, start.device, start.host.node.name
    report = draft.view.node_status(node).device(device.id)
    placement = Placement(
        index=index,
        pod=side_pod.pod,
        node=node,
        device=device.id,
        device_index=device.index,
        job=device.job.metadata.key,
        trainer_pod_uid=device.trainer_pod_uid,
        stages=device.stages,
        quota_bytes=start.quota_bytes,
        host_bytes=start.quota_bytes if side_pod.can_park else 0,
        thread_percent=task.spec.gpu_thread_percent,
        priority=side_pod.priority,
        pause_timeout=task.spec.pause_timeout,
        suspend_mode=task.spec.suspend_mode,
        profiling=profiled,
        placed_at=draft.now,
        runtime_class=report.runtime_class if report else None,
    )
    size = format_bytes(start.quota_bytes)
    quota = f"to be profiled under a cap of {size}" if profiled else f"with a quota of {size}"
    record(draft, placement, f"{device} ({device.id} on {node}), {quota}")


def _notice(victim: SidePod, demand: Demand, device: Device) -> Eviction:
    # The other task goes unnamed: it may be another tenant's.
    if device.job.puts_first(demand.namespace) and victim.namespace != demand.namespace:
        return because(EvictionReason.PREEMPTED, "a task of the job's own namespace needs its room")
    if victim.priority < demand.priority:
        return because(EvictionReason.PREEMPTED, f"a task of priority {demand.priority} needs its room")
    message = f"another task needs the {format_bytes(victim.spare_bytes)} that its profile shows it can spare"
    return because(EvictionReason.QUOTA_CHANGED, message)


def _awaiting(decision: MakeRoom) -> Wait:
    message = f"needs {format_bytes(decision.quota_bytes)}; side pods still to leave: {len(decision.leaving)}"
    return Wait(Reason.AWAITING_EVICTION, f"{message} ({decision.device})")
