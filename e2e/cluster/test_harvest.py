"""Real torch pipelines on two nodes."""

import re

import pytest
import yaml

from e2e.cluster import manifests
from e2e.cluster.kube import eventually
from e2e.cluster.supplied import assert_is_supplied, without_sdk
from e2e.harness.host import ROOT

pytestmark = pytest.mark.timeout(1200)

STEPS = 15
# The task is at work for most of these.
COMPARED_ITERATIONS = 80
# Importing torch takes a while when only bubbles are left for it.
SLOW_SECONDS = 400


@pytest.fixture
def adapt(cpu, kube):
    """Gives a resource this run's image and this machine's torch."""
    if cpu.target.packages_dir:
        kube.apply(*manifests.volume(kube.namespace, "packages", cpu.target.packages_dir))

    def adapted(resource):
        template = resource["spec"]["template"]
        (container,) = template["spec"]["containers"]
        container["image"] = cpu.image("freeride-workloads")
        container.setdefault("securityContext", manifests.RESTRICTED)
        if cpu.target.packages_dir:
            manifests.mount(template, "packages", "/packages", manifests.claim("packages"))
            container["volumeMounts"][-1]["readOnly"] = True
            container["env"] = [{"name": "PYTHONPATH", "value": "/packages"}]
        if "harvest" in resource["spec"]:
            resource["spec"]["harvest"] |= manifests.LENIENT
        return resource

    return adapted


@pytest.fixture
def example(adapt):
    def read(file, *more_arguments):
        resource = yaml.safe_load((ROOT / "examples" / file).read_text())
        manifests.main_container(resource)["args"] += more_arguments
        return adapt(resource)

    return read


def losses(kube, job):
    last_stage = kube.list("pods", f"freeride.dev/job={job},freeride.dev/worker=1")[0]
    return [line["loss"] for line in kube.json_log(last_stage["metadata"]["name"])]


def test_resnet_works_in_the_gpts_bubbles_and_leaves_its_losses_unchanged(cpu, kube, example):
    # Half of the time is then bubbles, in which the task has all of torch to import.
    job = example("gpt.yaml", "--trace=-", "--schedule=gpipe", "--micro-batches=1")
    # At this batch a step spans several bubbles. Whether a small one fits depends on the machine's load.
    task = example("resnet18.yaml", "--trace=-", f"--steps={STEPS}", "--batch=64")
    task["spec"]["gpuMemory"] = "2Gi"  # profiling would start it twice

    kube.apply(job, task)

    placement = kube.await_complete("resnet18", SLOW_SECONDS)["lastPlacement"]
    stages = {stage["node"]: stage for stage in kube.status("ptj", "gpt")["stages"]}
    assert set(stages) == set(cpu.nodes)
    stage = stages[kube.get("pod", placement["pod"])["spec"]["nodeName"]]
    assert placement["device"] == stage["device"]

    # A step may be frozen across the stage's work, but it can read the clock only while it runs.
    moments = [step["end_ns"] for step in kube.json_log(placement["pod"])]
    assert len(moments) == STEPS
    eventually(
        lambda: kube.json_log(stage["pod"])[-1]["end_ns"] > moments[-1], "the stage's trace to catch up"
    )
    computing = [span for iteration in kube.json_log(stage["pod"]) for span in iteration["compute"]]
    assert computing[0][0] < moments[0]
    outside_bubbles = [moment for moment in moments if any(start < moment < end for start, end in computing)]
    # Unchecked, more than half would be. On a busy machine the sidecar itself is sometimes late.
    assert len(outside_bubbles) <= STEPS // 5

    harvested = losses(kube, "gpt")[:COMPARED_ITERATIONS]
    kube("delete", "ptj,st", "--all")
    job["metadata"]["name"] = "alone"
    kube.apply(job)
    eventually(lambda: len(losses(kube, "alone")) >= len(harvested), "as many iterations alone", SLOW_SECONDS)
    assert losses(kube, "alone")[: len(harvested)] == harvested
    assert harvested[-1] < harvested[0]


def test_a_torchrun_script_is_harvested_with_nothing_of_freeride_in_its_image(kube, light, example):
    script = ROOT / "tests" / "trainers" / "unaware.py"
    assert "freeride" not in script.read_text().lower()
    kube("create", "configmap", "script", f"--from-file={script}")
    job = without_sdk(example("gpt.yaml"), kube.target)
    template = manifests.mount(
        job["spec"]["template"], "script", "/script", {"configMap": {"name": "script"}}
    )
    template["spec"]["containers"][0] |= {
        "command": ["python", "-m", "torch.distributed.run", "/script/unaware.py"],
        "args": ["/tmp/stop"],
    }

    kube.apply(job, light.task("rider", "--steps=20"))

    assert kube.await_complete("rider", SLOW_SECONDS)["lastPlacement"]["job"] == f"{kube.namespace}/gpt"
    assert_is_supplied(kube, kube.status("ptj", "gpt")["workers"][0]["pod"])


@pytest.mark.slow
def test_the_readmes_task_goes_from_apply_to_its_result(kube, adapt, example, plugin):
    readme = (ROOT / "README.md").read_text()
    task = adapt(yaml.safe_load(re.search(r"```yaml\n(.*?)```", readme, re.DOTALL)[1]))
    kube.apply(example("gpt.yaml", "--schedule=gpipe", "--micro-batches=1"))
    kube.await_stages("gpt", 2)

    print(kube.apply(task))

    eventually(lambda: kube.status("st", "resnet18")["progressPercent"] >= 25, "its progress", 900)
    table = kube("get", "st")
    log = plugin("logs", "resnet18", "--follow", f"--namespace={kube.namespace}")
    print(table, log, kube("get", "st", "-o=wide"), sep="")
    assert table.splitlines()[0].split() in [line.split() for line in readme.splitlines()]
    assert re.search(r"^resnet18: 500 steps; loss went from", log, re.MULTILINE)
    assert kube.await_complete("resnet18")["paidSeconds"] == 0
