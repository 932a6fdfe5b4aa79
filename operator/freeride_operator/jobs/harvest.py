"""The part of a job's status that tells of its bubbles."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from freeride_api import names
from freeride_api.job import Savings, Stage
from freeride_api.names import ConditionType, Reason
from freeride_api.node import DeviceReport, added
from freeride_api.savings import Prices, cost_saving
from freeride_api.states import DeviceState, Waits
from freeride_operator.jobs.view import HeldDevice, JobDraft
from freeride_operator.objects.pods import Pod
from freeride_operator.settings import SWITCHED_OFF

# These keep the largest job's status well under etcd's limit for one object.
_MAX_STAGES = 256
_MAX_BUBBLES = 16

# What a device's state means for its job, the most pressing first.
_STATES = {
    DeviceState.FAULTED: (Reason.DEVICE_FAULT, "has a device that cannot be harvested"),
    DeviceState.UNSUPPORTED: (Reason.HOOK_UNSUPPORTED, "has a trainer that the hook cannot attach to"),
    DeviceState.NO_SIGNALS: (Reason.HOOK_MISSING, "has the link, but sends no signal"),
    DeviceState.WARMING_UP: (Reason.WARMING_UP, "is warming up, while its bubbles and memory are learned"),
    DeviceState.EXCLUSIVE: (Reason.EXCLUSIVE, "has its device to itself, through freeride.exclusive()"),
}
# Of the other states, a device's message says no more than the words above.
_EXPLAINED = (DeviceState.FAULTED, DeviceState.UNSUPPORTED, DeviceState.NO_SIGNALS)


def report_harvest(draft: JobDraft) -> None:
    running, devices = [pod for pod in draft.view.pods if pod.running], draft.view.devices
    if draft.finished or not running:
        draft.condition(ConditionType.HARVESTING, False, Reason.NOT_RUNNING, "no trainer pod is running")
        # The last figures stay, as the record of the run.
        draft.set(side_tasks=0, stages=tuple(map(_released, draft.status.stages)))
        return
    reason, message = _verdict(draft, _obstacle(draft, running))
    draft.condition(ConditionType.HARVESTING, reason is Reason.BUBBLES_OFFERED, reason, message)
    draft.set(side_tasks=sum(len(device.quotas_bytes) for device in devices), stages=_stages(draft))
    # A trainer that is only observed has no iterations.
    measured = [each.report for each in devices if each.report.iteration_seconds or each.report.bubbles]
    if not measured:
        return
    savings, earlier = _savings(measured, len(devices), draft.settings.prices), draft.status.savings
    # Devices fall silent one by one as a run ends, and must not take its totals with them.
    whole = len(measured) == len(devices) >= len(draft.status.stages)
    if whole or earlier is None or savings.bubble_seconds >= earlier.bubble_seconds:
        slowdowns = [report.slowdown for report in measured if report.slowdown is not None]
        draft.set(
            bubble_percent=round(100 * fmean(report.bubble_share for report in measured)),
            slowdown_percent=round(100 * max(slowdowns), 2) if slowdowns else None,
            savings=savings,
        )


def _verdict(draft: JobDraft, obstacle: tuple[Reason, str] | None) -> tuple[Reason, str]:
    devices, enabled = draft.view.devices, draft.job.spec.harvest.enabled
    if not draft.settings.harvest:
        return Reason.HARVEST_DISABLED, SWITCHED_OFF
    ready = sum(device.report.state == DeviceState.READY for device in devices)
    if ready and enabled:
        summary = f"{ready} of {len(devices)} reported devices offer their bubbles"
        return Reason.BUBBLES_OFFERED, "; ".join([summary, *(obstacle or ())[1:], *_caveats(draft)])
    if obstacle and obstacle[0] is Reason.HOOK_MISSING:
        return obstacle[0], "; ".join([obstacle[1], *_caveats(draft)])
    if obstacle:
        return obstacle
    if enabled:
        return Reason.WARMING_UP, "the sidecars have yet to offer any bubbles"
    return Reason.HARVEST_DISABLED, "spec.harvest.enabled is false: bubbles are measured, and not used"


def _caveats(draft: JobDraft) -> Iterator[str]:
    """Where a job gets less than it asked for, or its budget is kept another way."""
    harvest = draft.job.spec.harvest
    ready = [device for device in draft.view.devices if device.report.state == DeviceState.READY]
    unobserved = next((device.pod.name for device in ready if device.report.observed is False), None)
    if harvest.waits is not harvest.waits_on(draft.settings.backend):
        yield "the cpu back end has no GPU to observe, so only the hook's waits are harvested"
    elif harvest.waits is Waits.ALL and unobserved:
        yield (
            f"pod {unobserved} has no observer, so only its hook's waits are harvested:"
            f" it has to start with {names.LINK_RESOURCE} and {names.WAITS_ENV}=All"
        )
    if told := next((device for device in ready if device.report.message), None):
        yield f"in pod {told.pod.name}, {told.report.message}"


def _obstacle(draft: JobDraft, running: Sequence[Pod]) -> tuple[Reason, str] | None:
    devices = draft.view.devices
    heard = {device.pod.uid for device in devices if device.report.state != DeviceState.NO_SIGNALS}
    for pod in running:
        if not pod.linked and pod.uid not in heard:
            remedy = (
                "it kept the pod from running, and is tried again at the next restart"
                if draft.job.spec.selector is None
                else f"add {names.LINK_RESOURCE}: 1 to its limits, or mount {names.SOCKET_DIR} by hostPath"
            )
            return Reason.LINK_MISSING, f"pod {pod.name} has no link to the sidecar: {remedy}"
    for pod in running:
        if absence := draft.view.absences.get(pod.node):
            return Reason.SIDECAR_LOST, f"nothing is reported of pod {pod.name}: {absence.message}"
    for state, (reason, meaning) in _STATES.items():
        for device in sorted(devices, key=lambda each: not each.report.silence):
            if device.report.state == state:
                detail = (device.report.silence or device.report.message) if state in _EXPLAINED else ""
                return reason, f"pod {device.pod.name} {meaning}" + (f" ({detail})" if detail else "")
    holders = {device.pod.uid for device in devices}
    for pod in running:
        if pod.uid not in holders:
            cause = f"it holds none, or {pod.node} runs no sidecar"
            return Reason.NO_DEVICE_REPORTED, f"no device of pod {pod.name} is reported: {cause}"
    return None


def _stages(draft: JobDraft) -> tuple[Stage, ...]:
    """A stage keeps the numbers and bubbles last measured on it for as long as its pod exists."""
    earlier = (each for each in draft.status.stages if each.pod in draft.pods)
    stages = {(each.pod, each.device): _released(each) for each in earlier}
    for stage in map(_stage, draft.view.devices):
        if old := stages.get((stage.pod, stage.device)):
            kept = {} if stage.bubbles else {"bubbles": old.bubbles, "bubble_share": old.bubble_share}
            stage = stage.but(stages=stage.stages or old.stages, **kept)
        stages[stage.pod, stage.device] = stage
    return tuple(sorted(stages.values(), key=lambda each: (each.stages, each.pod, each.device))[:_MAX_STAGES])


def _released(stage: Stage) -> Stage:
    return stage.but(state=DeviceState.FREE, side_tasks=0, offered_bytes=0, free_bytes=0)


def _stage(device: HeldDevice) -> Stage:
    report = device.report
    longest = sorted(range(len(report.bubbles)), key=lambda at: -report.bubbles[at].seconds)[:_MAX_BUBBLES]
    return Stage(
        stages=report.stages,
        pod=device.pod.name,
        node=device.pod.node,
        device=report.id,
        state=report.state,
        bubbles=tuple(report.bubbles[at] for at in sorted(longest)),
        bubble_share=report.bubble_share,
        offered_bytes=report.offered_bytes,
        free_bytes=max(report.offered_bytes - sum(device.quotas_bytes), 0),
        side_tasks=len(device.quotas_bytes),
        slowdown=report.slowdown,
    )


def _savings(reports: Sequence[DeviceReport], device_count: int, prices: Prices) -> Savings:
    harvested = sum(report.harvested_seconds for report in reports)
    device_seconds = device_count * fmean(report.training_seconds for report in reports)
    # Stages share one iteration time, so each of them measures the same quantity.
    increases = [report.time_increase for report in reports if report.time_increase is not None]
    increase = fmean(increases) if increases else None
    saving = None
    if increase is not None and increase > -1 and device_seconds:
        saving = cost_saving(
            prices, side_seconds=harvested, device_seconds=device_seconds, time_increase=increase
        )
    unharvested = added(report.unharvested_seconds for report in reports)
    overhead = added(report.overhead_seconds for report in reports)
    return Savings(
        time_increase=None if increase is None else round(increase, 4),
        cost_saving=None if saving is None else round(saving, 4),
        training_price_per_hour=prices.training_per_hour,
        side_price_per_hour=prices.side_per_hour,
        bubble_seconds=round(sum(report.bubble_seconds for report in reports), 1),
        harvested_seconds=round(harvested, 1),
        unharvested_seconds={cause: round(seconds, 1) for cause, seconds in unharvested.items()},
        overhead_seconds={part: round(seconds, 1) for part, seconds in overhead.items()},
        wake_up_delay_seconds=round(sum(report.wake_up_delay_seconds for report in reports), 3),
    )
