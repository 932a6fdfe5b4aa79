"""A job that is being harvested, and what must hold after any fault that befalls it."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import islice, pairwise

from e2e.cluster import manifests
from e2e.cluster.kube import condition, eventually
from e2e.cluster.results import undisturbed_digest
from e2e.image.programs.trainer import losses

# An iteration takes 0.2 s, and the faults last longer than this. The rest is for a busy machine.
BLOCKED_SECONDS = 4
GRACE_SECONDS = 6
# Keeps the chart's pods, but not the scene's, from coming back to a node.
TAINT = "freeride.dev/e2e-fault"


class Scene:
    """The job `job`, the gated task `chain-...`, which checkpoints, and on `cpu` the ungated `plain`."""

    def __init__(self, release, kube, light, record, *, node=None, requests=None, tolerations=()):
        self.release, self.kube, self.record = release, kube, record
        self.chain, self.restarts = f"chain-{kube.namespace}", 0
        # With the stand-in for NVML, no program seems to have opened a GPU, and so none is frozen.
        self.tasks = [self.chain, "plain"] if release.backend == "cpu" else [self.chain]
        job = light.job("job", node=node)
        job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = requests or {
            "cpu": "200m"
        }
        ours = {"backoffLimit": 0, "jobSelector": {"matchLabels": {"name": "job"}}}
        chain = light.task(
            self.chain, "--clock", checkpoint={"path": "/checkpoints", "interval": "1s"}, **ours
        )
        resources = [job, chain, light.task("plain", program="plain", **ours)][: 1 + len(self.tasks)]
        for each in resources:
            each["spec"]["template"]["spec"] |= {
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "tolerations": [{"key": TAINT, "operator": "Exists"}, *tolerations],
            }
        kube.apply(*manifests.volume(kube.namespace, "checkpoints", kube.target.shared_dir), *resources)
        eventually(lambda: self.placement(self.chain)["checkpointedSteps"], "a first checkpoint")
        self._await_harvest(time.time())

    @property
    def trainer(self):
        return self.kube.status("ptj", "job")["workers"][0]["pod"]

    def placement(self, task):
        return self.kube.status("st", task)["placements"][0]

    def log(self, task, since):
        moment = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%dT%H:%M:%SZ}"
        lines = self.kube.json_log(self.placement(task)["pod"], f"--since-time={moment}")
        return [line for line in lines if line["at"] > since]  # kubectl goes by whole seconds

    @contextmanager
    def fault(self, name, *, restarts=0, evicts=False, pauses=True):
        """The block breaks something, and ends as soon as nothing keeps FreeRide from recovering.

        It records how soon after that side work goes on or, if it need not pause, its longest pause.
        `evicts` is None where a task stays parked if the kubelet happens to give its trainer the same GPU.
        """
        before, began = self._statuses(), time.time()
        yield
        repaired = time.time()

        after = self._await_harvest(repaired)
        self.restarts += restarts
        assert after["job"]["restarts"] == self.restarts
        assert evicts is not False or after["job"]["workers"] == before["job"]["workers"]
        self.assert_training_undisturbed()
        for task in self.tasks:
            (earlier,), (later,) = before[task]["placements"], after[task]["placements"]
            assert evicts in (None, later["podUID"] != earlier["podUID"])
            assert after[task]["failed"] == 0
        steps, saved = self.log(self.chain, began), before[self.chain]["placements"][0]["checkpointedSteps"]
        assert steps[0]["done"] >= saved, "checkpointed work was lost"
        assert steps[-1]["digest"] == undisturbed_digest(0, steps[-1]["done"])
        self._assert_nothing_is_stuck()

        moments = [began, *(step["at"] for step in steps)]
        paused, resumed = max(pairwise(moments), key=lambda pair: pair[1] - pair[0])
        if name and pauses:
            self.record(f"{name}: side work goes on", max(resumed - repaired, 0))
        elif name:
            self.record(f"{name}: the longest pause in side work", resumed - paused)

    def assert_training_undisturbed(self):
        iterations = self.kube.json_log(self.trainer)
        assert [each["loss"] for each in iterations] == list(islice(losses(), len(iterations)))
        assert max(after["at"] - before["at"] for before, after in pairwise(iterations)) < BLOCKED_SECONDS

    def finish(self):
        """Lets training end, which no side task may outlive."""
        node = self.node
        self.kube.touch(self.trainer, "/tmp/finish")
        self.kube.await_reason("ptj", "job", "Complete", "Completed")
        self.assert_training_undisturbed()
        eventually(lambda: not self.kube.list("pods", "freeride.dev/side-task"), "the side pods to go")
        assert self.release.frozen_cgroups(node) == []

    def _statuses(self):
        return {each["metadata"]["name"]: each.get("status") for each in self.kube.list("ptj,st")}

    def _await_harvest(self, since):
        """Returns the statuses, once they show work that was done since then."""

        def first_line(task):
            # A grant from before the fault may still have been running out.
            return next(iter(self.log(task, since + 1)), None)

        lines = {task: eventually(partial(first_line, task), f"{task} to run") for task in self.tasks}
        done = lines[self.chain]["done"]

        def reported():
            statuses = self._statuses()
            harvesting = condition({"status": statuses["job"]}, "Harvesting")["reason"] == "BubblesOffered"
            return harvesting and statuses[self.chain]["placements"][0]["steps"] >= done and statuses

        statuses = eventually(reported, "the status to show the harvest")
        placements = [statuses[task]["placements"][0] for task in self.tasks]
        self.node, self._containers = (
            placements[0]["node"],
            [self.kube.container_id(each["pod"]) for each in placements],
        )
        return statuses

    def _assert_nothing_is_stuck(self):
        eventually(
            lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.kube.list("pods")),
            "no pod to be Terminating",
        )
        for path in self.release.frozen_cgroups(self.node):
            assert any(container in path for container in self._containers)
        if "plain" in self.tasks:
            self._until("frozen $plain", "sleep 0.01")

    def stop_sidecar(self):
        """Stops it in a bubble, with `plain` thawed and the chain frozen. Returns its pid."""
        pid = self.release.pid(self.release.pod("sidecar", self.node))
        self._until(
            f"kill -STOP {pid}; sleep 0.01; frozen $chain && ! frozen $plain", f"kill -CONT {pid}; sleep 0.07"
        )
        return pid

    def _until(self, condition, otherwise):
        """A loop in the node's shell, since kubectl is slower than a bubble."""
        script = f"""
            switches() {{ find /host/cgroup -path "*$1*" | grep -e cgroup.freeze$ -e freezer.state$; }}
            frozen() {{ grep -qsx -e 1 -e FROZEN "$@"; }}
            chain=$(switches {self._containers[0]}) plain=$(switches {self._containers[1]})
            for attempt in $(seq 1500); do {condition} && exit; {otherwise}; done
            exit 1
        """
        self.release.on_node(self.node, script)

    @contextmanager
    def without(self, component):
        node = self.node
        self.kube("taint", "node", node, f"{TAINT}:NoSchedule")
        try:
            self.release.kube("delete", "pod", self.release.pod(component, node))
            yield
        finally:
            self.kube("taint", "node", node, f"{TAINT}-")
