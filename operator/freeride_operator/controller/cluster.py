"""The operator's copy of the cluster: who is affected by each change, and what each planner is shown."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from freeride_api import kinds, names
from freeride_api.job import PipelineTrainingJob
from freeride_api.matching import job_of
from freeride_api.node import HarvestNode, NodeStatus
from freeride_api.task import Placement, SideTask
from freeride_operator.controller.logs import Logs
from freeride_operator.controller.namespaces import Namespaces
from freeride_operator.controller.own_devices import OwnDevices
from freeride_operator.controller.stored_templates import parse_stored
from freeride_operator.jobs.link import Room
from freeride_operator.jobs.view import HeldDevice, JobView
from freeride_operator.kube.cache import Cache, Handler, Parser, T
from freeride_operator.objects.charges import ResourceQuota
from freeride_operator.objects.events import FailedSetUp, WarningEvent, parse_event
from freeride_operator.objects.limit_ranges import LimitRange
from freeride_operator.objects.nodes import Absence, Amounts, Needs, Node, absence_on, remaining
from freeride_operator.objects.pods import Pod
from freeride_operator.objects.services import Service
from freeride_operator.objects.templates import TemplateError
from freeride_operator.placement.hosts import Host, SidePod
from freeride_operator.placement.reports import host_from
from freeride_operator.plan import Refusal, Resource
from freeride_operator.settings import Settings
from freeride_operator.tasks.profiling import spare_bytes
from freeride_operator.tasks.view import Claim, TaskView


class Listener(Protocol):
    """What is told of each change's consequences. The reconciler is one."""

    def changed(self, uid: str) -> None:
        """This job or side task may need something done."""

    def progressed(self, uid: str) -> None:
        """Only the figures in its status are out of date."""

    def opened(self, node: str) -> None:
        """A waiting task may now fit on this node."""

    def allowance_changed(self, namespace: str) -> None:
        """Its side tasks may have to give way to a trainer, or may now fit its quotas."""

    def quota_freed(self, job_uid: str) -> None:
        """A pod that this job was refused may be accepted now."""


class Cluster:
    """Holds the caches, builds the planners' views, and tells the listener what each change affects."""

    def __init__(self, settings: Settings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self.caches: dict[kinds.Kind, Cache[Any]] = {}
        self.jobs = self._cache(kinds.JOBS, partial(parse_stored, PipelineTrainingJob), self._job_changed)
        self.tasks = self._cache(kinds.TASKS, partial(parse_stored, SideTask), self._task_changed)
        self.pods = self._cache(kinds.PODS, Pod.from_json, self._pod_changed)
        self._nodes = self._cache(kinds.NODES, Node.from_json, self._node_changed)
        self._reports = self._cache(kinds.HARVEST_NODES, HarvestNode.model_validate, self._report_changed)
        self._services = self._cache(kinds.SERVICES, Service.from_json, self._service_changed)
        events: Cache[WarningEvent] = self._cache(kinds.EVENTS, parse_event, self._event_changed)
        quotas = self._cache(kinds.QUOTAS, ResourceQuota.from_json, self._quota_changed)
        ranges = self._cache(kinds.LIMIT_RANGES, LimitRange.from_json, self._limit_range_changed)
        self.namespaces = Namespaces(
            settings, self.jobs, self.tasks, self.pods, events, quotas, ranges, listener.allowance_changed
        )
        self._selector_jobs = self.jobs.index(
            lambda job: [job.metadata.namespace] if job.spec.selector else []
        )
        self._tasks_on = self.tasks.index(lambda task: [each.node for each in task.status.placements])
        self._pods_of = self.pods.index(lambda pod: [(pod.namespace, pod.owner and pod.owner.uid)])
        self._pods_on = self.pods.index(_nodes_taken_by)
        self._node_named = self._nodes.index(lambda node: [node.name])
        self._report_named = self._reports.index(lambda report: [report.metadata.name])
        self._job_named = self.jobs.index(lambda job: [(job.metadata.namespace, job.metadata.name)])
        self._service_named = self._services.index(lambda service: [(service.namespace, service.name)])
        self._orphans_of = self.pods.index(_orphaned_by)
        self._failed_set_ups = events.index(
            lambda each: [each.pod_uid] if isinstance(each, FailedSetUp) else []
        )
        self._tasks_of_job = self.tasks.index(lambda task: [each.job for each in task.status.placements])
        self.placed_in = self.tasks.index(
            lambda task: [task.metadata.namespace] if task.status.placements else []
        )
        self.own_devices = OwnDevices(
            settings.backend.trainer_resource,
            self.jobs,
            self.tasks,
            self.pods,
            self._nodes,
            self._pods_on,
            lambda pod: self._job_of(pod) is not None,
        )
        self.logs = Logs(listener.progressed)
        self.created_pods: set[str] = set()
        self._absences: dict[str, Absence] = {}
        self._needs: dict[str, Needs] = {}
        self._hosts: dict[str, Host] = {}
        self._stale_hosts: set[str] = set()

    def _cache(self, kind: kinds.Kind, parse: Parser[T], changed: Handler[T]) -> Cache[T]:
        self.caches[kind] = Cache(parse, changed)
        return self.caches[kind]

    def job_view(self, job: PipelineTrainingJob, refusal: Refusal | None) -> JobView:
        pods = sorted(map(self._explained, self._pods_of_job(job)), key=lambda pod: pod.name)
        by_uid = {pod.uid: pod for pod in pods}
        devices = []
        for node in sorted({pod.node for pod in pods} - self._absences.keys()):
            placements = [placement for _, placement in self._placements_on(node)]
            for report in self._status_of(node).devices:
                if report.owner in by_uid and by_uid[report.owner].node == node:
                    quotas = tuple(each.quota_bytes for each in placements if each.device == report.id)
                    devices.append(HeldDevice(by_uid[report.owner], report, quotas))
        name = job.metadata.namespace, job.metadata.name
        service = self._service_named.first(name)
        return JobView(
            pods=tuple(pods),
            devices=tuple(devices),
            has_service=service is not None and (service.orphan or service.owner_uid == job.metadata.uid),
            refusal=refusal,
            room=self._room,
            absences=self._absences,
            node=self._node_named.first,
            orphaned_pods=tuple(self._orphans_of[name]),
            orphaned_service=service if service and service.orphan else None,
        )

    def task_view(self, task: SideTask, claims: tuple[Claim, ...], refusal: Refusal | None) -> TaskView:
        namespace = task.metadata.namespace
        return TaskView(
            pods={pod.name: self._explained(pod) for pod in self._pods_of[namespace, task.metadata.uid]},
            created=self.created_pods,
            node_status=self._status_of,
            job_of_trainer=self._harvested_job,
            hosts=self.hosts,
            claims=claims,
            refusal=refusal,
            absences=self._absences,
            allowance=self.namespaces.allowance(namespace)[0],
            limit_ranges=self.namespaces.ranges_in[namespace],
            job_named=lambda key: self._job_named.first(tuple(key.split("/"))),
            log_of=partial(self.logs.of, namespace),
            spare_devices=self.own_devices.spare,
            reclaimed=self.own_devices.going,
        )

    def can_hear(self, node: str) -> bool:
        found = self._node_named.first(node)
        return found is not None and found.ready

    def _explained(self, pod: Pod) -> Pod:
        """With the trouble that only an Event tells of."""
        event = self._failed_set_ups.first(pod.uid)
        stuck = pod.phase == "Pending" and not (pod.trouble or pod.initializing or pod.exit)
        return replace(pod, trouble=event.trouble) if stuck and isinstance(event, FailedSetUp) else pod

    def hosts(self) -> Mapping[str, Host]:
        for name in sorted(self._stale_hosts):
            host = self._host_named(name)
            if host and host.devices:
                self._hosts[name] = host
            else:
                self._hosts.pop(name, None)
        self._stale_hosts.clear()
        return self._hosts

    def _host_named(self, name: str) -> Host | None:
        node, status = self._node_named.first(name), self._status_of(name)
        if node is None or not status.devices:
            return None
        pods = self._pods_on[name]
        jobs = {pod.uid: job for pod in pods if (job := self._harvested_job(pod.uid))}
        side_pods: dict[str, list[SidePod]] = {}
        placed = set()
        for task, placement in self._placements_on(name):
            side_pods.setdefault(placement.device, []).append(self._side_pod(task, placement))
            placed.add((task.metadata.namespace, placement.pod))
        other_pods = [pod for pod in pods if (pod.namespace, pod.name) not in placed]
        return host_from(node, other_pods, status, jobs, side_pods)

    def _side_pod(self, task: SideTask, placement: Placement) -> SidePod:
        uid = task.metadata.uid
        if uid not in self._needs:
            try:
                self._needs[uid] = self.namespaces.builder(task).needs()
            except TemplateError:
                self._needs[uid] = Needs()
        return SidePod(
            task_uid=uid,
            pod=placement.pod,
            quota_bytes=placement.quota_bytes,
            priority=self._settings.capped(task.spec.priority, task.metadata.namespace),
            requests=self._needs[uid].with_memory(placement.host_bytes).requests,
            leaving=placement.eviction is not None,
            spare_bytes=spare_bytes(task, placement),
            order=placement.placed_at.timestamp(),
            namespace=task.metadata.namespace,
            can_park=placement.can_park,
        )

    def _side_pods_of(self, task: SideTask | None) -> dict[tuple[str, str, str], SidePod]:
        if task is None:
            return {}
        return {
            (each.node, each.trainer_pod_uid, each.pod): self._side_pod(task, each)
            for each in task.status.placements
            if not each.own_device
        }

    def _room(self) -> Room:
        def staying(node: Node) -> Iterator[Amounts]:
            # The scheduler preempts side pods for a trainer.
            return (pod.requests for pod in self._pods_on[node.name] if names.TASK_LABEL not in pod.labels)

        return [(node, remaining(node.allocatable, staying(node))) for node in self._nodes.items.values()]

    def _status_of(self, node: str) -> NodeStatus:
        report = self._report_named.first(node)
        return report.status if report else NodeStatus()

    def _placements_on(self, node: str) -> list[tuple[SideTask, Placement]]:
        placed = ((task, each) for task in self._tasks_on[node] for each in task.status.placements)
        return [(task, each) for task, each in placed if each.node == node and not each.own_device]

    def _job_of(self, pod: Pod) -> PipelineTrainingJob | None:
        owner = self.jobs.items.get(pod.owner.uid) if pod.owner else None
        candidates = [owner] if owner else self._selector_jobs[pod.namespace]
        return job_of(pod.namespace, pod.labels, pod.owner, candidates)

    def _harvested_job(self, trainer_pod_uid: str) -> PipelineTrainingJob | None:
        pod = self.pods.items.get(trainer_pod_uid)
        return self._job_of(pod) if pod and pod.unended else None

    def _pods_of_job(self, job: PipelineTrainingJob) -> list[Pod]:
        if job.spec.selector is None:
            return self._pods_of[job.metadata.namespace, job.metadata.uid]
        return [pod for pod in self._pods_of[job.metadata.namespace, None] if self._job_of(pod) is job]

    def _affect(self, resources: Iterable[Resource]) -> None:
        for each in resources:
            self._listener.changed(each.metadata.uid)

    def _host_changed(self, node: str) -> None:
        self._stale_hosts.add(node)
        self._listener.opened(node)

    def _trainer_changed(self, pod: Pod) -> None:
        self._host_changed(pod.node)
        self._affect(self._tasks_on[pod.node])

    def _job_changed(
        self, job: PipelineTrainingJob, old: PipelineTrainingJob | None, new: PipelineTrainingJob | None
    ) -> None:
        self._listener.changed(job.metadata.uid)
        self.namespaces.changed(job.metadata.namespace)
        if not (old and new) or (old.spec, old.status.completion_time) != (
            new.spec,
            new.status.completion_time,
        ):
            self._affect(self._tasks_of_job[job.metadata.key])  # some may be parked, and have no trainer
        if old and new and (old.spec, old.metadata.labels) == (new.spec, new.metadata.labels):
            return
        namespace, selector = job.metadata.namespace, job.spec.selector
        self._affect(self._selector_jobs[namespace] if selector else ())  # its rivals
        for pod in self._pods_of[namespace, None if selector else job.metadata.uid]:
            if selector is None or selector.matches(pod.labels):
                self._trainer_changed(pod)

    def _task_changed(self, task: SideTask, old: SideTask | None, new: SideTask | None) -> None:
        self._listener.changed(task.metadata.uid)
        before = self._side_pods_of(old)
        if old and new and old.metadata.generation != new.metadata.generation:
            self._needs.pop(task.metadata.uid, None)
        after = self._side_pods_of(new)
        if before != after or _own_pods(old) != _own_pods(new):
            self.namespaces.changed(task.metadata.namespace)
        for key in before.keys() | after.keys():
            node, trainer_pod_uid, _ = key
            if before.get(key) != after.get(key):
                self._stale_hosts.add(node)
                if key in before:
                    self._listener.opened(node)
                if job := self._harvested_job(trainer_pod_uid):
                    self._listener.progressed(job.metadata.uid)
        if new is None:
            self._needs.pop(task.metadata.uid, None)

    def _pod_changed(self, changed: Pod, old: Pod | None, new: Pod | None) -> None:
        if (first := old or new) and first.alive and (job := self._job_of(first)) and job.spec.selector:
            self.namespaces.watched_pod_changed(job, old, new)
        for pod in filter(None, (old, new)):
            self.namespaces.changed(pod.namespace)
            for name in _orphaned_by(pod):
                self._affect(self._job_named[name])
            if job := self._job_of(pod):
                self._listener.changed(job.metadata.uid)
                self._trainer_changed(pod)
            elif pod.owner:
                self._listener.changed(pod.owner.uid)
            self._stale_hosts.update(_nodes_taken_by(pod))
            for node in _nodes_taken_by(pod):
                self.own_devices.node_changed(node)
        if new:
            self.logs.pod_changed(new)
        for holder in self.own_devices.pod_changed(changed):
            assert holder.owner is not None
            self._listener.changed(holder.owner.uid)
        for node in _nodes_taken_by(old) - _nodes_taken_by(new):
            self._listener.opened(node)
        if old and new is None:
            self.created_pods.discard(old.uid)

    def _node_changed(self, node: Node, old: Node | None, new: Node | None) -> None:
        self._host_changed(node.name)
        self.own_devices.node_changed(node.name)
        current, earlier = self._node_named.first(node.name), self._absences.pop(node.name, None)
        absence = absence_on(current, self._settings.backend, earlier, datetime.now(UTC)) if current else None
        if absence:
            self._absences[node.name] = absence
        if absence != earlier:
            self._affect(filter(None, map(self._job_of, self._pods_on[node.name])))
            self._affect(self._tasks_on[node.name])

    def _report_changed(self, report: HarvestNode, old: HarvestNode | None, new: HarvestNode | None) -> None:
        node = report.metadata.name
        before, after = (version.status if version else NodeStatus() for version in (old, new))
        self._stale_hosts.add(node)
        offers_changed = _offers(before) != _offers(after)
        if offers_changed:
            self._listener.opened(node)
        for uid in {device.owner for device in before.devices + after.devices}:
            if uid in self.pods.items and (job := self._job_of(self.pods.items[uid])):
                (self._listener.changed if offers_changed else self._listener.progressed)(job.metadata.uid)
        was, now = _milestones(before), _milestones(after)
        for task, placement in self._placements_on(node):
            # Of a pod that it does not mention, a report's mere date may settle the verdict.
            steady = placement.pod_uid in now and was.get(placement.pod_uid) == now[placement.pod_uid]
            (self._listener.progressed if steady else self._listener.changed)(task.metadata.uid)

    def _service_changed(self, service: Service, *_: object) -> None:
        self._affect(self._job_named[service.namespace, service.name])

    def _event_changed(self, event: WarningEvent, *_: object) -> None:
        if not isinstance(event, FailedSetUp):
            self.namespaces.changed(event.namespace)
        elif (pod := self.pods.items.get(event.pod_uid)) and pod.owner:
            self._listener.changed(pod.owner.uid)

    def _quota_changed(
        self, quota: ResourceQuota, old: ResourceQuota | None, new: ResourceQuota | None
    ) -> None:
        self.namespaces.changed(quota.namespace)
        room = {cap.resource: cap.hard - cap.used for cap in (new.caps if new else ())}
        if old and any(room.get(cap.resource, math.inf) > cap.hard - cap.used for cap in old.caps):
            for job in self.namespaces.jobs_in[quota.namespace]:
                self._listener.quota_freed(job.metadata.uid)

    def _limit_range_changed(self, limit_range: LimitRange, *_: object) -> None:
        self.namespaces.changed(limit_range.namespace)
        for task in self.namespaces.tasks_in[limit_range.namespace]:
            self._listener.changed(task.metadata.uid)
            if not task.status.placements:
                self._needs.pop(task.metadata.uid, None)


def _nodes_taken_by(pod: Pod | None) -> set[str]:
    """Room that is being cleared for a trainer is not for the side task that was just cleared out of it."""
    return {pod.node or pod.nominated_node} - {""} if pod and not pod.finished else set()


def _own_pods(task: SideTask | None) -> list[str]:
    return [each.pod for each in task.status.placements if each.own_device] if task else []


def _orphaned_by(pod: Pod) -> list[tuple[str, str]]:
    """The namespace and name of the job that made this pod, if nothing owns it any more."""
    return [(pod.namespace, pod.labels[names.JOB_LABEL])] if pod.orphan else []


def _offers(status: NodeStatus) -> object:
    devices = [
        (each.id, each.state, each.owner, each.offered_bytes, each.lendable_bytes, each.problem)
        for each in status.devices
    ]
    return status.mps, status.problems, devices


def _milestones(status: NodeStatus) -> dict[str | None, object]:
    tasks = (task for device in status.devices for task in device.tasks)
    return {task.owner: (task.steps > 0, task.eviction, task.ended) for task in tasks}
