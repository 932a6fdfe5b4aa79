"""Runs a job's workers as one group, or observes the pods that its selector matches."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache

from freeride_api import names
from freeride_api.job import JobStatus, PipelineTrainingJob, Worker
from freeride_api.names import Phase, Reason
from freeride_operator.jobs import link, manifests
from freeride_operator.jobs.harvest import report_harvest
from freeride_operator.jobs.view import JobDraft, JobView
from freeride_operator.objects.nodes import Needs, Node
from freeride_operator.objects.pods import Pod, Trouble, first_trouble
from freeride_operator.objects.templates import TemplateError, pod_name, reading_template
from freeride_operator.plan import Plan
from freeride_operator.settings import Settings

# Replacing rejected pods spends no restart, so only this keeps a broken node from causing a tight loop.
_REJECTION_DELAY = timedelta(seconds=5)


def plan_job(job: PipelineTrainingJob, view: JobView, settings: Settings, now: datetime) -> Plan[JobStatus]:
    draft = JobDraft(job, replace(view, room=cache(view.room)), settings, now)
    if job.spec.template is None:
        _observe(draft)
    else:
        try:
            _run(draft)
        except TemplateError as error:
            draft.fail(Reason.INVALID_TEMPLATE, str(error))
        _clear_away(draft)
    report_harvest(draft)
    return draft.plan()


def _observe(draft: JobDraft) -> None:
    live = [pod for pod in draft.view.pods if pod.unended]
    running = sum(pod.running for pod in live)
    draft.set(ready=f"{running}/{len(live)}")
    if running:
        draft.start()
        draft.phase(Phase.RUNNING, Reason.PODS_RUNNING, f"{running} of {len(live)} matching pods are running")
    elif live:
        draft.pending(Reason.PODS_STARTING, f"none of the {len(live)} matching pods is running yet")
    else:
        message = "spec.selector matches no live pod of this namespace that another job has not taken"
        draft.pending(Reason.NO_MATCHING_PODS, message)


def _run(draft: JobDraft) -> None:
    if draft.finished:
        return
    draft.set(workers=tuple(_seen(draft, worker) for worker in draft.status.workers))
    if draft.status.workers and all(worker.phase == "Succeeded" for worker in draft.status.workers):
        draft.complete(f"all {draft.job.spec.workers} workers succeeded")
        return
    if not draft.may_run(draft.view.refusal):
        if not draft.finished:
            draft.set(workers=())
        return
    if not _adopt(draft):
        return
    if not draft.status.workers:
        _begin_attempt(draft, () if draft.status.attempt else _adopted_workers(draft))
        draft.enforce_deadline()
    _restart_if_broken(draft)
    if not draft.finished:
        draft.set(workers=tuple(_unblock(draft, worker) for worker in draft.status.workers))
        _launch(draft)


def _adopt(draft: JobDraft) -> bool:
    """Takes over what `kubectl delete --cascade=orphan` left of a namesake. True once none is in the way."""
    job, view = draft.job, draft.view
    live = [pod for pod in view.orphaned_pods if pod.alive] if not draft.status.workers else []
    if different := [pod for pod in live if pod.digest != manifests.digest_of(job)]:
        # It is somebody's training, which was kept on purpose; and it has a new worker's host name.
        draft.pending(
            Reason.ORPHANED_PODS,
            f"pod {different[0].name}, left by an earlier job of this name, is not known to be of this spec;"
            f" let it end, or delete the pods with the label {names.JOB_LABEL}={job.metadata.name}",
        )
        return False
    draft.adopt([*live, *filter(None, [view.orphaned_service])])
    return not live


def _adopted_workers(draft: JobDraft) -> tuple[Worker, ...]:
    """Adopted pods as the job's workers, if there is a live one for each; otherwise nothing."""
    by_index = {pod.labels.get(names.WORKER_LABEL): pod for pod in draft.view.pods if pod.unended}
    workers = tuple(
        Worker(index=index, pod=pod.name, phase=pod.phase, node=pod.node or None, linked=pod.linked)
        for index in range(draft.job.spec.workers)
        if (pod := by_index.get(str(index)))
    )
    return workers if len(workers) == draft.job.spec.workers else ()


def _seen(draft: JobDraft, worker: Worker) -> Worker:
    pod = draft.pods.get(worker.pod)
    # A trainer may exit 0 on the SIGTERM of a deletion, and a rejected pod's phase is not its own doing.
    if pod is None or pod.rejection or pod.delete_by or worker.phase == "Succeeded":
        return worker
    if draft.has_ended(pod):
        phase = "Failed" if pod.failed or pod.disruption else "Succeeded"
    else:
        phase = "Running" if pod.exit or pod.at_work else pod.phase
    return worker.but(phase=phase, node=pod.node or None)


def _has_run(worker: Worker) -> bool:
    return worker.phase not in (None, "Pending")


def _begin_attempt(draft: JobDraft, adopted: tuple[Worker, ...] = ()) -> None:
    job, attempt = draft.job, draft.status.attempt + 1
    workers = (Worker(index=at, pod=pod_name(job.metadata, at, attempt)) for at in range(job.spec.workers))
    draft.start()
    draft.set(attempt=attempt, workers=adopted or tuple(workers))


def _restart_if_broken(draft: JobDraft) -> None:
    failures: list[tuple[datetime, str]] = []
    disruptions: list[str] = []
    unready: list[str] = []
    undecided = False
    for worker in draft.status.workers:
        pod = draft.pods.get(worker.pod)
        if not _has_run(worker) or worker.phase == "Succeeded":
            continue
        node = draft.view.node(worker.node) if worker.node else Node("")
        if node is None or not node.ready:
            unready.append(f"node {worker.node} of pod {worker.pod} is {'not ready' if node else 'gone'}")
        if pod is None or pod.delete_by:
            # The pod may have gone, with the mark of its eviction, while the operator was being drained too.
            drained = not node or node.cordoned or not node.ready
            if cause := (pod and pod.disruption) or (drained and f"node {worker.node} is out of service"):
                disruptions.append(f"pod {worker.pod} was deleted: {cause}")
            else:
                failures.append((draft.before.start_time or draft.now, f"pod {worker.pod} was deleted"))
        elif pod.rejection:
            # A node has rebooted, and its device plugins were not up in time. The link is not to blame:
            # the kubelet names whichever of the missing resources it tries first.
            disruptions.append(pod.failure)
        elif worker.phase != "Failed":
            undecided |= pod.failed
        elif not pod.disruption:
            failures.append((pod.exit.at if pod.exit else draft.now, pod.failure))
        elif draft.reached(pod.created_at + _REJECTION_DELAY):
            disruptions.append(pod.failure)
        else:
            undecided = True
    restarts, limit = draft.status.restarts, draft.job.spec.max_restarts
    # Workers that lose a peer fail too, so a disruption excuses the whole group.
    if excuses := disruptions + (unready if failures else []):
        draft.event(Reason.RESTARTING, f"{excuses[0]}; this spends no restart")
        _begin_attempt(draft)
    elif failures and not undecided:
        # The earliest is the cause: the others fail because they lost a peer.
        _, cause = min(failures)
        if restarts >= limit:
            draft.fail(Reason.MAX_RESTARTS_EXCEEDED, f"{restarts} of {limit} restarts are spent, and {cause}")
        else:
            draft.event(Reason.RESTARTING, f"restart {restarts + 1} of {limit}, because {cause}")
            draft.set(restarts=restarts + 1)
            _begin_attempt(draft)


def _unblock(draft: JobDraft, worker: Worker) -> Worker:
    """Replaces a pod that could not start. Its peers keep their devices, and wait at the rendezvous."""
    pod = draft.pods.get(worker.pod)
    if pod is None or _has_run(worker):
        return worker
    replacement = worker.but(phase=None, pod=pod_name(draft.job.metadata, worker.index, pod.uid))
    if pod.delete_by:
        return replacement
    if worker.linked and (cause := _blocked_by_link(draft, worker, pod)):
        message = f"recreating pod {pod.name} without {names.LINK_RESOURCE}: it {cause}"
        draft.event(Reason.LINK_DROPPED, message)
        return replacement.but(linked=False)
    if pod.rejection and draft.reached(pod.created_at + _REJECTION_DELAY):
        draft.event(Reason.RESTARTING, f"{pod.failure}; replacing it spends no restart")
        return replacement
    return worker


def _blocked_by_link(draft: JobDraft, worker: Worker, pod: Pod) -> str:
    if link.is_named_in(pod.rejection):
        return f"was rejected ({pod.rejection})"
    trouble = pod.trouble
    if trouble is None or trouble.reason is not Reason.UNSCHEDULABLE:
        return ""
    if draft.reached((trouble.since or pod.created_at) + link.PATIENCE):
        with reading_template():
            needs = Needs.from_pod_spec(manifests.trainer_pod(draft.job, worker, draft.settings)["spec"])
        if link.blocks_scheduling(needs, draft.view.room(), draft.settings.backend):
            return trouble.message
        # Room may appear on a node without the link, and no event of this job would tell.
        draft.wake_at(draft.now + link.PATIENCE)
    return ""


def _launch(draft: JobDraft) -> None:
    job, view, pods, workers = draft.job, draft.view, draft.pods, draft.status.workers
    current = {worker.pod: pods[worker.pod] for worker in workers if worker.pod in pods}
    # An old worker that still ran would join the new group's rendezvous.
    leaving = [pod for name, pod in pods.items() if name not in current and not draft.has_stopped(pod)]
    missing = [worker for worker in workers if worker.pod not in pods and not _has_run(worker)]
    refusal = view.refusal if missing or not view.has_service else None
    if not leaving and (refusal is None or draft.reached(refusal.retry_at)):
        wanted = [manifests.trainer_pod(job, worker, draft.settings) for worker in missing]
        draft.create(wanted if view.has_service else [manifests.service(job), *wanted])

    begun = {name for name, pod in current.items() if pod.running or (pod.exit and not pod.delete_by)}
    started = sum(worker.phase == "Succeeded" or worker.pod in begun for worker in workers)
    restarting = draft.before.phase == Phase.RESTARTING or 0 < draft.before.attempt < draft.status.attempt
    waiting = Phase.RESTARTING if restarting and draft.before.phase != Phase.SUSPENDED else Phase.PENDING
    if started == len(workers):
        draft.phase(Phase.RUNNING, Reason.PODS_RUNNING, f"all {len(workers)} workers have started")
    elif refusal:
        draft.phase(waiting, Reason.CREATE_FAILED, refusal.message)
    elif trouble := first_trouble(current.values()):
        draft.phase(waiting, trouble.reason, trouble.message + _remedy(job, trouble, view))
    elif leaving:
        draft.phase(waiting, Reason.PODS_STARTING, f"waiting for the earlier pod {leaving[0].name} to stop")
    else:
        draft.phase(waiting, Reason.PODS_STARTING, f"{started} of {len(workers)} workers have started")


def _remedy(job: PipelineTrainingJob, trouble: Trouble, view: JobView) -> str:
    if trouble.reason is not Reason.UNSCHEDULABLE:
        return ""
    if job.spec.gpu_claim:
        return f" Its GPUs come from the claim {job.spec.gpu_claim}: see `kubectl get resourceclaims`."
    if names.NVIDIA_RESOURCE not in trouble.message:
        return ""
    if any(node.allocatable.get(names.NVIDIA_RESOURCE) for node, _ in view.room()):
        return ""
    return f" No node offers {names.NVIDIA_RESOURCE}: if GPUs come by DRA here, set spec.gpuClaim."


def _clear_away(draft: JobDraft) -> None:
    job, pods = draft.job, draft.view.pods
    current = {worker.pod for worker in draft.status.workers}
    if draft.finished:
        draft.retire(pods)
        draft.enforce_ttl()
        current = set()
    else:
        # Without workers it is suspended, or is still adopting these pods.
        if current or job.spec.suspend:
            draft.delete(pod for pod in pods if pod.name not in current)
        succeeded = {worker.pod for worker in draft.status.workers if worker.phase == "Succeeded"}
        draft.retire(pod for pod in pods if pod.name in succeeded)
    draft.set(ready=f"{sum(pod.running and pod.name in current for pod in pods)}/{job.spec.workers}")
