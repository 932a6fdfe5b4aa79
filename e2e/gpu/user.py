"""What a user runs on the node, in a namespace under Pod Security `restricted`."""

import shlex
from pathlib import Path

import yaml

from e2e.cluster import manifests
from e2e.cluster.kube import NODE_LABEL, eventually, namespace
from e2e.cluster.supplied import without_sdk
from e2e.harness.host import ROOT

PROGRAMS = Path(__file__).with_name("programs")
# A prime, so that the guard's rests fall on every part of the replay alike.
REPLAY = 13
STAGE = ["python", "-m", "freeride_workloads.modelled_stage", f"--replay={REPLAY}", "--trace=-"]
STALLS = ["python", "-m", "freeride_workloads.waiting_trainer", "--iterations=0", "--trace=-"]
RESNET18 = ["python", "-m", "freeride_workloads.resnet18", "--plain", "--trace=-"]

# In the order in which they are safely deleted.
_POD_LABELS = {
    "sidetasks": "freeride.dev/side-task",
    "pipelinetrainingjobs": "freeride.dev/job",
    "pods": NODE_LABEL,
}


class Trainer:
    """A running PipelineTrainingJob of one of the bench's trainers, whose image has no SDK."""

    def __init__(self, user, job):
        self._user, self._kube, self.job = user, user.kube, job
        self.pod = user.wait(lambda: self.status()["workers"][0]["pod"], f"{job} to have a pod", 20)
        self._container = user.wait(lambda: self._kube.container_id(self.pod), f"{self.pod} to start", 20)
        user.wait(self._latest_records, f"{self.pod} to train", 60)

    def status(self):
        return self._kube.status("ptj", self.job)

    def records(self):
        return self._kube.json_log(self.pod)

    def _latest_records(self):
        assert self.is_undisturbed(), f"the trainer's container has ended: {self.status()}"
        return self._kube.json_log(self.pod, "--tail=3")

    def is_undisturbed(self):
        """Whether its first container still runs."""
        pods = self._kube.list("pods", fields=f"metadata.name={self.pod},status.phase=Running")
        return bool(pods) and pods[0]["status"]["containerStatuses"][0]["containerID"].endswith(
            self._container
        )

    def done(self):
        """How many iterations it has done."""
        return self._latest_records()[-1]["iteration"] + 1

    def await_done(self, count):
        seconds = 10 + max(count - self.done(), 0)
        self._user.wait(lambda: self.done() >= count, f"{self.pod} to do {count} iterations", seconds)


class User:
    """Applies jobs, side tasks and plain pods, which take their torch from the node."""

    def __init__(self, kube):
        self.kube, self.on_gpu = kube, kube.target.node_kind != "cpu"
        kube.apply(namespace(kube.namespace, "restricted"))
        kube.apply(*manifests.volume(kube.namespace, "packages", kube.target.packages_dir))
        self.wait(lambda: kube.get("serviceaccount", "default"), "the namespace's service account", 15)

    def wait(self, condition, what, seconds):
        """`seconds` are those for a GPU machine, where waiting in vain is dear."""
        return eventually(condition, what, seconds if self.on_gpu else 10 * seconds)

    def template(self, command):
        """The examples' pod, with this command."""
        template = yaml.safe_load((ROOT / "examples" / "resnet18.yaml").read_text())["spec"]["template"]
        (container,) = template["spec"]["containers"]
        target = self.kube.target
        container |= {
            "image": f"{target.registry}/freeride-workloads:{target.tag}",
            "command": command,
            "args": [],
        }
        container["env"] = [{"name": "PYTHONPATH", "value": "/packages"}]
        manifests.mount(template, "packages", "/packages", manifests.claim("packages"))
        container["volumeMounts"][-1]["readOnly"] = True
        return template

    def start_pod(self, name, *commands):
        """A plain pod with a GPU of its own, which runs the commands in turn."""
        spec = self.template(["sh", "-ec", "; ".join(map(shlex.join, commands))])["spec"]
        spec["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1} if self.on_gpu else {}}
        pod = manifests.resource("v1", "Pod", name, spec | {"restartPolicy": "Never"}, {NODE_LABEL: "true"})
        self.kube.apply(pod)

    def await_output(self, pod, seconds):
        """The JSON lines of a plain pod, once it has succeeded."""
        self.wait(
            lambda: self.kube.status("pod", pod)["phase"] in ("Succeeded", "Failed"), f"{pod} to end", seconds
        )
        assert self.kube.status("pod", pod)["phase"] == "Succeeded", self.kube("logs", pod, "--tail=20")
        return self.kube.json_log(pod)

    def start_trainer(self, name, sharing="Isolated", waits="Pipeline"):
        """With all waits it is one that has no pipeline, and whose loader stalls."""
        command = [*STAGE, "--nccl-receive"] if self.on_gpu else STAGE
        if waits == "All":
            command = STALLS
        elif self.on_gpu and sharing == "Isolated":
            command = ["sh", "-c", (PROGRAMS / "with_own_mps.sh").read_text(), "sh", *command]
        harvest = {"sharing": sharing, "waits": waits} | ({} if self.on_gpu else manifests.LENIENT)
        spec = {"maxRestarts": 0, "harvest": harvest, "template": self.template(command)}
        job = manifests.resource(manifests.API_VERSION, "PipelineTrainingJob", name, spec)
        self.kube.apply(without_sdk(job, self.kube.target))
        return Trainer(self, name)

    def start_task(self, name, command, **spec):
        spec |= {"backoffLimit": 0, "template": self.template(command)}
        self.kube.apply(manifests.resource(manifests.API_VERSION, "SideTask", name, spec))

    def placement(self, task):
        status = self.kube.status("st", task)
        assert status["phase"] != "Failed", status
        return status["placements"][0]

    def await_steps(self, task, seconds=45):
        """The placement of a ResNet18 task, once its pod has done several more steps."""

        def latest():
            placement = self.placement(task)
            return placement, self.kube.json_log(placement["pod"], "--tail=3")[-1]["step"]

        def moved_on():
            placement, step = latest()
            return abs(step - first) >= 4 and placement

        _, first = self.wait(latest, f"{task} to do a step", seconds)
        return self.wait(moved_on, f"{task} to go on", seconds)

    def delete(self, kind, name=None):
        """Returns once its pods have gone. With no name, deletes all of the kind."""
        self.kube("delete", kind, name or "--all", "--ignore-not-found", "--wait=false")
        pods = _POD_LABELS[kind] + (f"={name}" if name else "")
        self.wait(lambda: not self.kube.list("pods", pods), f"the pods of {name or kind} to go", 40)

    def delete_all(self):
        for kind in _POD_LABELS:
            self.delete(kind)
