"""A job that is being harvested, and what must hold after any fault that befalls it."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime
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

    @property
    def node(self):
        return self.kube.get("pod", self.trainer)["spec"]["nodeName"]

    def placement(self, task):
        return self.kube.status("st", task)["placements"][0]

    def log(self, task, since):
        moment = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%dT%H:%M:%SZ}"
        return self.kube.json_log(self.placement(task)["pod"], f"--since-time={moment}")

    @contextmanager
    def fault(self, name, *, restarts=0, evicts=False, pauses=True):
        """The block breaks something, and ends as soon as nothing keeps FreeRide from recovering."""
        before, trainer, began = (
            {task: self.placement(task) for task in self.tasks},
            self.trainer,
            time.time(),
        )
        yield
        repaired = time.time()

        self._await_harvest(repaired)
        self.restarts += restarts
        assert self.kube.status("ptj", "job")["restarts"] == self.restarts
        assert evicts or self.trainer == trainer
        self.assert_training_undisturbed()
        for task, earlier in before.items():
            assert (self.placement(task)["podUID"] != earlier["podUID"]) == evicts
            assert self.kube.status("st", task)["failed"] == 0
        steps = self.log(self.chain, began)
        assert steps[0]["done"] >= before[self.chain]["checkpointedSteps"], "checkpointed work was lost"
        assert steps[-1]["digest"] == undisturbed_digest(0, steps[-1]["done"])
        self._assert_nothing_is_stuck()

        moments = [began, *(step["at"] for step in steps)]
        paused, resumed = max(pairwise(moments), key=lambda pair: pair[1] - pair[0])
        if pauses:
            self.record(f"{name}: side work goes on", max(resumed - repaired, 0))
        else:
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

    def _await_harvest(self, since):
        for task in self.tasks:
            # A grant from before the fault may still have been running out.
            eventually(lambda task=task: self.log(task, since)[-1]["at"] > since + 1, f"{task} to run")
        done = self.log(self.chain, since)[-1]["done"]

        def reported():
            harvesting = condition(self.kube.get("ptj", "job"), "Harvesting")["reason"] == "BubblesOffered"
            return harvesting and self.placement(self.chain)["steps"] >= done

        eventually(reported, "the status to show the harvest")

    def _assert_nothing_is_stuck(self):
        eventually(
            lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.kube.list("pods")),
            "no pod to be Terminating",
        )
        node = self.node
        ours = [self.kube.container_id(self.placement(task)["pod"]) for task in self.tasks]
        assert not [
            path for path in self.release.frozen_cgroups(node) if not any(each in path for each in ours)
        ]
        if "plain" in self.tasks:
            paused = f"timeout 60 sh -c 'until {self._is_frozen(ours[-1])}; do sleep 0.01; done'"
            self.release.on_node(node, paused)

    def stop_sidecar(self):
        """Stops it in a bubble, with `plain` thawed and the chain frozen. Returns its pid."""
        node = self.node
        pid = self.release.pid(self.release.pod("sidecar", node))
        chain, plain = (
            self._is_frozen(self.kube.container_id(self.placement(task)["pod"])) for task in self.tasks
        )
        caught = f"kill -STOP {pid}; sleep 0.01; {chain} && ! {plain}"
        self.release.on_node(
            node, f"timeout 60 sh -c 'until {caught}; do kill -CONT {pid}; sleep 0.07; done'"
        )
        return pid

    def _is_frozen(self, container_id):
        """As a shell command."""
        switches = self.release.on_node(
            self.node,
            f"find /host/cgroup -path '*{container_id}*' '(' -name cgroup.freeze -o -name freezer.state ')'",
        )
        return f"grep -qsx -e 1 -e FROZEN {' '.join(switches.split())}"

    @contextmanager
    def without_sidecar(self):
        node = self.node
        self.kube("taint", "node", node, f"{TAINT}:NoSchedule")
        try:
            self.release.kube("delete", "pod", self.release.pod("sidecar", node))
            yield
        finally:
            self.kube("taint", "node", node, f"{TAINT}-")
