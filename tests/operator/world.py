"""One side task under the real planner, in a simulated cluster whose trainers come and go."""

import math
from dataclasses import dataclass, field, replace

from freeride_api.names import Reason
from freeride_api.node import DeviceReport, Eviction, NodeStatus, TaskReport
from freeride_operator.objects.logs import LogEnd, LoopReport
from freeride_operator.objects.pods import Exit, Pod, Trouble
from freeride_operator.placement.hosts import SidePod
from freeride_operator.placement.own_devices import Spare
from freeride_operator.quotas.allowance import Allowance
from freeride_operator.settings import Settings
from freeride_operator.tasks.planner import plan_task
from freeride_operator.tasks.view import TaskView
from tests.operator.builders import START, at, gpu, host, job, pod, task, template

_JOB = job()
_CHECKPOINT_SECONDS = 300


@dataclass(frozen=True)
class Training:
    """A trainer's life, in which a side task goes at `share` of its speed on a device of its own."""

    start: float
    end: float
    share: float
    crashes: bool = False  # its side task gets no time to save


@dataclass(frozen=True)
class Program:
    seconds: float  # for one index, on a device of its own
    start_seconds: float = 10
    save_seconds: float = 3
    steps: int = 100_000
    tells: str = "length"  # or only "steps", or "nothing"
    speed_in_bubbles: float = 0.85  # while it works there, against that on a device of its own


@dataclass
class _Process:
    pod: Pod
    index: int
    training: Training | None
    steps: float
    loaded: int
    saved: int
    begins: float = math.inf
    stops: float = math.inf  # when it is told to leave
    eviction: Eviction | None = None
    harvested: float = 0
    saved_at: float = 0


@dataclass
class World:
    program: Program
    trainings: list[Training]
    spec: dict
    devices: int = 1
    slots: int = 4
    claim_bound_at: float = 0
    allowance: Allowance = field(default_factory=Allowance)

    def __post_init__(self):
        volume = template(volumeMounts=[{"name": "v", "mountPath": "/ckpt"}])
        self.task = task(
            **{"template": volume, "checkpoint": {"path": "/ckpt"}, "gpuMemory": "1Gi"} | self.spec
        )
        self.now, self.paid_seconds, self.events, self.manifests = 0, 0.0, [], []
        self.processes, self.created, self.logs, self.checkpoints = {}, set(), {}, {}
        self.reclaimed, self.wake, self.queued = set(), 0, None
        self._settle()

    @property
    def status(self):
        return self.task.status

    def history(self):
        """Where each of its pods ran."""
        limits = (each["spec"]["containers"][0]["resources"]["limits"] for each in self.manifests)
        return ["own" if "nvidia.com/gpu" in each else "bubbles" for each in limits]

    def run(self, until=math.inf):
        while self.now < until and not self.status.completion_time:
            self._advance(int(min(max(math.ceil(self._next_look()), self.now + 1), until)))
            self._settle()
        return self

    def _next_look(self):
        """The operator hears every 3 s. This looks less often while nothing happens, to save time."""
        moments = [self.now + 120, *(edge for each in self.trainings for edge in (each.start, each.end))]
        running = [each for each in self.processes.values() if not each.pod.finished]
        if not running or any(each.training for each in running):
            moments.append(self.wake)
        for each in running:
            ends = max(each.begins, self.now) + (self.program.steps - each.steps) / self._rate(each)
            moments += [each.stops + self.program.save_seconds, ends, each.begins + 1]
            moments.append(self.now + max(3, (self.now - each.begins) / 2) if each.pod.node else self.now + 5)
        return min(moment for moment in moments if moment > self.now)

    def _rate(self, process):
        return self.program.steps / self.program.seconds * (process.training.share if process.training else 1)

    def _training(self):
        return next((each for each in self.trainings if each.start <= self.now < each.end), None)

    def _held(self):
        return sum(
            not (each.training or each.pod.finished) and bool(each.pod.node)
            for each in self.processes.values()
        )

    def _advance(self, to):
        before, self.now = self.now, to
        for name, each in list(self.processes.items()):
            if each.pod.finished:
                continue
            if each.pod.node:
                self._work(each, before)
            else:
                self._schedule(each)
            if each.pod.delete_by and (each.pod.finished or not each.pod.node):
                del self.processes[name]

    def _schedule(self, process):
        if self.now < self.claim_bound_at:
            unbound = Trouble(Reason.UNSCHEDULABLE, "has an unbound claim", lasting=False, on_every_node=True)
            process.pod = replace(process.pod, trouble=unbound)
        elif process.training or self._held() < self.devices:
            # Start-up is slower in bubbles.
            process.begins = process.saved_at = self.now + self.program.start_seconds * (
                1.5 if process.training else 1
            )
            node = "node" if process.training else "spare"
            process.pod = replace(
                process.pod, node=node, phase="Running", at_work=True, scheduled_at=at(self.now), trouble=None
            )
        else:
            process.pod = replace(process.pod, trouble=Trouble(Reason.UNSCHEDULABLE, "cannot be scheduled"))

    def _work(self, each, since):
        program, training = self.program, each.training
        self.paid_seconds += 0 if training else self.now - since
        if training and training.end <= min(self.now, each.stops) and not each.eviction:
            each.stops, each.eviction = training.end, Eviction(reason="TrainerEnded")
        seconds = max(min(self.now, each.stops) - max(since, each.begins), 0)
        each.steps = min(each.steps + seconds * self._rate(each), program.steps)
        each.harvested += seconds * training.share / program.speed_in_bubbles if training else 0
        leaves = self.now >= each.stops + program.save_seconds
        lost = each.eviction and training.crashes
        due = self.now >= each.saved_at + _CHECKPOINT_SECONDS and self.now < each.stops
        if self.task.spec.checkpoint and program.tells != "nothing" and (due or (leaves and not lost)):
            each.saved = self.checkpoints[each.index] = int(each.steps)
            each.saved_at = self.now
        if not training and program.tells != "nothing" and self.now > each.begins:
            report = LoopReport(int(each.steps), self._total, each.saved, each.loaded, at(self.now))
            self.logs[each.pod.name] = LogEnd(f"step {report.steps}\n", report)
        if leaves or (each.steps >= program.steps and each.stops == math.inf):
            phase, code = ("Failed", 75) if leaves else ("Succeeded", 0)
            each.pod = replace(each.pod, phase=phase, at_work=False, exit=Exit(code, "", at(self.now)))

    @property
    def _total(self):
        return self.program.steps * (self.program.tells == "length")

    def _report(self, each):
        figures = {"interface": "Imperative"}
        if self.program.tells != "nothing" and self.now > each.begins:
            figures = {"interface": "Iterative", "steps": int(each.steps), "total_steps": self._total}
            figures |= {"checkpointed_steps": each.saved, "loaded_steps": each.loaded}
        return TaskReport(
            owner=each.pod.uid,
            state="RUNNING",
            harvested_seconds=each.harvested,
            eviction=each.eviction,
            ended=each.pod.finished,
            **figures,
        )

    def _view(self):
        training = self._training()
        trainers = {f"trainer-{training.start}": _JOB} if training else {}
        tasks = tuple(self._report(each) for each in self.processes.values() if each.training)
        device = DeviceReport(index=0, id="GPU-0", state="Ready", tasks=tasks)
        node = NodeStatus(devices=(device,), updated_at=at(self.now))
        uid, placements = self.task.metadata.uid, self.status.placements

        def hosts():
            here = [SidePod(uid, each.pod, each.quota_bytes) for each in placements if not each.own_device]
            devices = (
                replace(gpu(0, 40, *here, slots=self.slots, of=_JOB), trainer_pod_uid=each)
                for each in trainers
            )
            return {"node": host(*devices)}

        asking = sum(each.awaits_device for each in placements)
        return TaskView(
            {name: each.pod for name, each in self.processes.items()},
            self.created,
            lambda name: node if name == "node" else NodeStatus(),
            trainers.get,
            hosts,
            allowance=self.allowance,
            log_of=lambda name: self.logs.get(name, LogEnd()),
            spare_devices=lambda needs: Spare(self.devices - self._held() - asking),
            reclaimed=lambda: self.reclaimed,
        )

    def _settle(self):
        for _ in range(12):
            plan, self.queued = plan_task(self.task, self._view(), Settings(), at(self.now))
            self.task, self.wake = (
                self.task.but(status=plan.status),
                (plan.wake_at - START).total_seconds() if plan.wake_at else math.inf,
            )
            self.events += plan.events
            for doomed in plan.delete:
                process = self.processes[doomed.name]
                process.stops = min(process.stops, self.now)
                process.pod = replace(process.pod, delete_by=at(self.now + 30))
                if doomed.finished:
                    del self.processes[doomed.name]
            for manifest in plan.create:
                self._create(manifest)
            if not plan.acts:
                return
        raise AssertionError("the planner does not come to rest")

    def _create(self, manifest):
        self.manifests.append(manifest)
        made, index = (
            pod(manifest["metadata"]["name"], created_at=at(self.now)),
            int(manifest["metadata"]["labels"]["freeride.dev/index"]),
        )
        saved, training = (
            self.checkpoints.get(index, 0),
            self._training() if self.history()[-1] == "bubbles" else None,
        )
        self.processes[made.name] = _Process(made, index, training, saved, saved, saved)
        self.created.add(made.uid)
        self._schedule(self.processes[made.name])
