"""`kubectl freeride` on a real cluster."""

import json

from e2e.cluster import manifests
from e2e.cluster.kube import eventually


def test_an_admin_sees_the_offer_then_the_harvest_and_why_a_task_waits(cpu, kube, light, plugin, tmp_path):
    here = f"--namespace={kube.namespace}"
    kube.apply(light.job("gpt", workers=2))
    stages = kube.await_stages("gpt", 2)

    (job,) = json.loads(plugin("status", here, "-o", "json"))["jobs"]
    assert {stage["node"] for stage in job["stages"]} == set(cpu.nodes)
    assert all(stage["freeBytes"] > 0 and stage["bubbleShare"] > 0 for stage in job["stages"])
    assert 0 < job["deviceHoursAMonth"] < 2 * 730

    kube.apply(light.task("rider"), light.task("giant", gpuMemory="900Ti"))
    kube.await_steps("rider")
    kube.await_reason("st", "giant", "Placed", "InsufficientMemory")

    status = plugin("status", "-A")
    assert all(
        words in status for words in ("device-hours a month", f"{kube.namespace}/rider", "InsufficientMemory")
    )
    assert "No training jobs in namespace kube-system." in plugin("status", "-n=kube-system")
    readings = plugin("top", here, "--count=2", "--interval=0.1", "-o=json").splitlines()
    assert [len(json.loads(line)["sideTasks"]) for line in readings] == [2, 2]
    explanation = plugin("explain", "giant", here).splitlines()
    for stage in stages:
        assert any(stage["node"] in line and "needs 900Ti" in line for line in explanation)
    findings = json.loads(plugin("doctor", here, "-o=json"))["findings"]
    assert {each["check"] for each in findings if each["result"] == "ok"} == {
        *("operator", "sidecar", "warden", "driver", "cgroups", "device plugin", "hook")
    }

    assert "2 lane(s)" in plugin("timeline", "gpt", here, "--trace=trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {each["name"] for each in events if each.get("cat") == "side"} == {f"{kube.namespace}/rider"}
    assert f"{kube.namespace}/rider" in (tmp_path / "gpt.html").read_text()


def test_doctor_finds_a_trainer_without_a_hook_and_a_tenant_gets_what_it_may_read(cpu, kube, light, plugin):
    here = f"--namespace={kube.namespace}"
    template = light.template("trainer", terminationGracePeriodSeconds=1)
    template["spec"]["containers"][0]["command"] = ["sleep", "infinity"]
    kube.apply(
        manifests.resource(manifests.API_VERSION, "PipelineTrainingJob", "mute", {"template": template})
    )
    assert "no permission" in plugin("status", here, "--as=tenant", status=2)

    kube("create", "rolebinding", "tenant", "--clusterrole=freeride-view", "--user=tenant")
    eventually(lambda: kube("auth", "can-i", "list", "sidetasks", "--as=tenant"), "the role to take effect")
    kube.await_reason("ptj", "mute", "Harvesting", "HookMissing")

    report = plugin("doctor", here, "--as=tenant", status=1)
    assert "Remedy: if it trains already" in report
    eventually(
        lambda: "its program sleep is not Python" in plugin("status", here, "--as=tenant"), "the cause"
    )
    assert report.count("skipped") == 3
    assert "pods/proxy" in plugin("timeline", "mute", here, "--as=tenant", status=2)
    assert "has no bubbles to show" in plugin("timeline", "mute", here, status=2)
    assert "there is no SideTask typo" in plugin("explain", "typo", here, status=2)
