import json
import shutil
import subprocess

import pytest
import yaml

from e2e.cluster.kube import SYSTEM, eventually
from e2e.cluster.prometheus import scraping

# The sidecar's figures may be a second old when they are scraped, which must be a small part of this.
WINDOW_SECONDS = 18
VARIABLES = {"$__rate_interval": "1m", "$__range": "1h", "$training_job": ".*"}


def rendered(release, *settings):
    """The monitoring objects, as they would be beside the Prometheus operator."""
    kinds = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule")]
    text = release.helm("template", release.chart, *kinds, *(f"--set={each}" for each in settings))
    objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    component = "app.kubernetes.io/component"
    return [each for each in objects if each["metadata"].get("labels", {}).get(component) == "monitoring"]


def test_monitoring_is_off_by_default_and_takes_the_labels_that_prometheus_selects_by(release):
    objects = rendered(release, "monitoring.enabled=true", "monitoring.labels.release=ours")

    assert sorted(each["kind"] for each in objects) == [
        "ConfigMap",
        "PodMonitor",
        "PodMonitor",
        "PrometheusRule",
    ]
    assert {each["metadata"]["labels"]["release"] for each in objects} == {"ours"}
    assert rendered(release) == []


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus and promtool on PATH")
def test_prometheus_sees_a_harvest_as_the_side_task_does_and_fills_the_dashboard(cpu, kube, light, tmp_path):
    (dashboard,) = cpu.kube.list("configmaps", "grafana_dashboard=1")
    panels = json.loads(dashboard["data"]["freeride.json"])["panels"]
    objects = rendered(cpu, "monitoring.enabled=true", "monitoring.interval=2s")
    monitors = [each for each in objects if each["kind"] == "PodMonitor"]
    (rules,) = (each for each in objects if each["kind"] == "PrometheusRule")
    ours = cpu.kube.list("pods", "app.kubernetes.io/component in (sidecar,operator)")
    kube.apply(light.job("gpt"))

    with scraping(cpu.kube, monitors, rules, tmp_path) as prometheus:
        eventually(
            lambda: prometheus.values('up{node!="", job=~"freeride-(sidecar|operator)"}') == [1] * len(ours),
            "the sidecars and the operator",
        )
        kube.apply(
            light.task(
                "rider",
                "--clock",
                "--busy",
                "--steps=1000000",
                fallback={"finishWithin": "1000h"},
                suspendMode="GPU",
            )
        )
        pod = kube.await_steps("rider")["pod"]

        def harvested():
            series = f'freeride_harvested_seconds_total{{training_job="{kube.namespace}/gpt"}}[10m]'
            began = kube.json_log(pod)[0]["at"] + 2
            samples = [
                (at, float(value)) for at, value in prometheus.query(series)[0]["values"] if at > began
            ]
            return samples if samples[-1][0] - samples[0][0] > WINDOW_SECONDS else None

        (start, before), *_, (end, after) = eventually(harvested, "a stretch of harvest to be scraped")
        own = [line["worked"] for line in kube.json_log(pod) if start <= line["at"] <= end]
        print(f"Prometheus: {after - before:.2f} s; the task's clock: {own[-1] - own[0]:.2f} s")
        assert after - before == pytest.approx(own[-1] - own[0], rel=0.1)

        for query in (target["expr"] for panel in panels for target in panel.get("targets", ())):
            for variable, value in VARIABLES.items():
                query = query.replace(variable, value)
            eventually(lambda query=query: prometheus.values(query), query)

        theirs = f'{{training_job="{kube.namespace}/gpt"}}'
        assert prometheus.values(f"sum(resets(freeride_unharvested_seconds_total{theirs}[10m]))") == [0]

        for each in ours:
            path = f"/api/v1/namespaces/{SYSTEM}/pods/{each['metadata']['name']}:8080/proxy/metrics"
            lint = subprocess.run(
                ["promtool", "check", "metrics"],
                input=kube("get", "--raw", path),
                capture_output=True,
                text=True,
            )
            assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")

        kube("delete", "st,ptj", "--all")
        eventually(lambda: not prometheus.query(theirs), "the series of the job and its task to go")
