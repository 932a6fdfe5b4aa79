"""Keeps as many of a side task's indexes placed as it asks for, until each has ended."""

from dataclasses import replace
from datetime import datetime
from itertools import islice

from freeride_api.indexes import parse_indexes
from freeride_api.names import ConditionType, Phase, Reason
from freeride_api.task import Placement, SideTask, TaskStatus
from freeride_operator.objects.pods import first_trouble
from freeride_operator.objects.templates import TemplateError
from freeride_operator.placement.hosts import Demand
from freeride_operator.placement.policy import Wait, has_untried_device
from freeride_operator.plan import Plan
from freeride_operator.settings import SWITCHED_OFF, Settings
from freeride_operator.tasks import checkpoints, progress
from freeride_operator.tasks.attempts import conclude, follow_attempts, report_stalls
from freeride_operator.tasks.edits import take_in_edits
from freeride_operator.tasks.fallback import Fallback, close_deadline
from freeride_operator.tasks.manifests import builder_of
from freeride_operator.tasks.outlook import finish_by
from freeride_operator.tasks.placing import Queued, demand_of, place_in_bubbles
from freeride_operator.tasks.starting import forget_start_failure
from freeride_operator.tasks.view import TaskDraft, TaskView

_MAX_UNFIT_DEVICES = 8


def plan_task(
    task: SideTask, view: TaskView, settings: Settings, now: datetime
) -> tuple[Plan[TaskStatus], Queued | None]:
    draft = TaskDraft(task, view, settings, now)
    take_in_edits(draft)
    draft.set(finish_by=finish_by(task))
    forget_start_failure(draft)
    follow_attempts(draft)
    progress.update_estimates(draft)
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
    close_deadline(draft)
    progress.report(draft)
    return draft.plan(), queued


def _rest(draft: TaskDraft) -> None:
    running = draft.status.condition(ConditionType.RUNNING)
    assert running is not None
    draft.condition(ConditionType.PLACED, False, running.reason, running.message)
    draft.set(obstacles=(), avoided_nodes=(), waiting_since=None)
    draft.enforce_ttl()


def _run(draft: TaskDraft) -> Queued | None:
    avoided = tuple(each for each in draft.status.avoided_nodes if not draft.reached(each.until))
    draft.set(avoided_nodes=avoided)
    demand = demand_of(draft)
    if draft.status.unfit_devices not in ((), draft.before.unfit_devices) and _fits_nowhere(draft, demand):
        if not draft.status.succeeded:
            draft.fail(Reason.CANNOT_FIT, draft.status.unfit_devices[-1].message)
            return None
        # An index that has succeeded shows that it can fit, if not everywhere and always.
        draft.set(unfit_devices=())
        demand = replace(demand, unfit_devices={})
    checkpoints.warn_of_capped_grace(draft)
    due, wait = _unplaced_indexes(draft)
    fallback = Fallback(draft, demand) if draft.task.spec.fallback and draft.settings.harvest else None
    queued = None
    if due and not draft.settings.harvest:
        wait = Wait(Reason.HARVEST_DISABLED, SWITCHED_OFF)
    # Another index would fail to start just as the one that sits out a delay did.
    elif due and not (wait and draft.status.start_failure):
        blocked, queued = fallback.place(due) if fallback else place_in_bubbles(draft, due, demand)
        wait = blocked or wait
    if fallback:
        queued = fallback.move(queued)
        fallback.report()
    unmade = [each for each in draft.status.placements if each.pod_uid is None and each.eviction is None]
    draft.create(builder_of(draft).pod(each, draft.view.node_status(each.node)) for each in unmade)
    _describe(draft, wait)
    return queued


def _fits_nowhere(draft: TaskDraft, demand: Demand) -> bool:
    if draft.task.spec.fallback:
        return False
    tried = len(demand.unfit_devices)
    return tried >= _MAX_UNFIT_DEVICES or not has_untried_device(demand, draft.view.hosts().values())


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


def _describe(draft: TaskDraft, wait: Wait | None) -> None:
    view, placements = draft.view, draft.status.placements
    staying = [placement for placement in placements if placement.eviction is None]
    pods = view.pods_of(staying)
    if wait is None and not staying:
        wait = Wait(Reason.AWAITING_EVICTION, "waiting for its evicted pod to stop")
    if wait and wait.reason is Reason.PODS_STARTING and (trouble := first_trouble(pods)):
        wait = Wait(trouble.reason, f"{trouble.message.rstrip('. ')}; {wait.message}")
    draft.set(obstacles=wait.obstacles if wait else ())
    if wait:
        draft.condition(ConditionType.PLACED, False, wait.reason, wait.message)
    else:
        draft.condition(ConditionType.PLACED, True, Reason.PLACED, f"indexes placed: {len(staying)}")
    # A pod that has exited counts until its verdict is in.
    if running := sum(pod.running or pod.finished or pod.exit is not None for pod in pods):
        reason, detail = _manner(draft, staying)
        draft.phase(Phase.RUNNING, reason, f"{running} of {len(staying)} placed pods are running{detail}")
    elif trouble := first_trouble(pods):
        draft.pending(trouble.reason, trouble.message)
    elif failure := draft.status.start_failure:
        draft.pending(failure.reason, failure.message)
    elif staying:
        where = "a device of its own" if staying[0].own_device else staying[0].node
        draft.pending(Reason.PODS_STARTING, f"pod {staying[0].pod} is starting on {where}")
    elif wait:
        draft.pending(wait.reason, wait.message)


def _manner(draft: TaskDraft, staying: list[Placement]) -> tuple[Reason, str]:
    in_bubbles = [each for each in staying if not each.own_device]
    if absences := [
        draft.view.absences[each.node] for each in in_bubbles if each.node in draft.view.absences
    ]:
        return Reason.SIDECAR_LOST, f", but {absences[0].message}"
    if own := sum(each.own_device and bool(each.node) for each in staying):
        return Reason.ON_OWN_DEVICE, f", {own} with a device of its own"
    if parked := [each.parked for each in in_bubbles if each.parked]:
        reason = Reason.PARKED if len(parked) == len(in_bubbles) else Reason.PODS_RUNNING
        return reason, f", {len(parked)} parked for {parked[0].reason}: {parked[0].message}"
    profiled = draft.status.profile and draft.status.profile.quota_bytes
    unknown = not profiled and any(each.profiling for each in staying)
    return Reason.PROFILING if unknown else Reason.PODS_RUNNING, ""
