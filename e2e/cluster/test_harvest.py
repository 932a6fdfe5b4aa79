"""The main job: the examples' real GPT pipeline and ResNet18, on two nodes."""

import json

import pytest
import yaml

from e2e.cluster import manifests
from e2e.cluster.kube import eventually
from e2e.harness.host import ROOT

STEPS = 30
# Importing torch takes a while when only bubbles are left for it.
SLOW_SECONDS = 400


def example(release, file, *more_arguments):
    """As shipped, but with this run's image, this machine's torch, and a trace."""
    resource = yaml.safe_load((ROOT / "examples" / file).read_text())
    template = resource["spec"]["template"]
    (container,) = template["spec"]["containers"]
    container["image"] = release.image("freeride-workloads")
    container["args"] = [*container.get("args", []), "--trace=-", *more_arguments]
    if release.target.packages_dir:
        manifests.mount(template, "packages", "/packages", manifests.claim("packages"))
        container["volumeMounts"][-1]["readOnly"] = True
        container.setdefault("env", []).append({"name": "PYTHONPATH", "value": "/packages"})
    return resource


def overlap_ns(spans, others):
    return sum(max(min(end, other[1]) - max(start, other[0]), 0) for start, end in spans for other in others)


def losses(kube, job):
    (pod,) = kube.list("pods", f"freeride.dev/job={job},freeride.dev/worker=1")
    return [line["loss"] for line in kube.json_log(pod["metadata"]["name"])]


@pytest.mark.timeout(1200)
def test_a_side_task_works_in_a_real_pipelines_bubbles_and_leaves_its_losses_unchanged(cpu, kube):
    if cpu.target.packages_dir:
        kube.apply(*manifests.volume(kube.namespace, "packages", cpu.target.packages_dir))
    job = example(cpu, "gpt.yaml", "--iterations=0")
    job["spec"]["harvest"] = job["spec"].get("harvest", {}) | manifests.LENIENT
    task = example(cpu, "resnet18.yaml", f"--steps={STEPS}")
    task["spec"]["gpuMemory"] = "2Gi"
    job_name, task_name = job["metadata"]["name"], task["metadata"]["name"]

    kube.apply(job, task)

    stages = kube.await_stages(job_name, 2)
    assert {stage["node"] for stage in stages} == set(cpu.nodes)
    placement = kube.await_complete(task_name, SLOW_SECONDS)["lastPlacement"]
    (stage,) = (
        each for each in stages if each["node"] == kube.get("pod", placement["pod"])["spec"]["nodeName"]
    )
    assert placement["device"] == stage["device"]
    assert task_name in kube("get", "ptj,st")

    steps = kube.json_log(placement["pod"])
    assert len(steps) == STEPS
    iterations = kube.json_log(stage["pod"])
    assert iterations[0]["start_ns"] < steps[0]["start_ns"]
    computing = [span for iteration in iterations for span in iteration["compute"]]
    working = [(step["start_ns"], step["end_ns"]) for step in steps]
    print(
        json.dumps(
            {
                "overlap": overlap_ns(working, computing),
                "work": sum(b - a for a, b in working),
                "computing": overlap_ns([(working[0][0], working[-1][1])], computing),
                "all": working[-1][1] - working[0][0],
                "inside": sum(any(a<t<b for a,b in computing) for w in working for t in w), "steps": [(b - a) / 1e6 for a, b in working],
                "stage": kube.status("ptj", job_name)["stages"],
            }
        )
    )

    harvested = losses(kube, job_name)
    kube("delete", "ptj,st", "--all")
    job["metadata"]["name"] = "alone"
    kube.apply(job)
    eventually(lambda: len(losses(kube, "alone")) >= len(harvested), "as many iterations alone", SLOW_SECONDS)
    assert losses(kube, "alone")[: len(harvested)] == harvested
    assert harvested[-1] < harvested[0]
