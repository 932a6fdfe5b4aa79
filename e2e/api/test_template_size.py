"""A template's size limit, and the chart's other checks of one. Each test runs operators of its own."""

import base64
import random
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

from e2e.api.control_plane import ROOT, Operator, tool, until
from e2e.api.simulated import end, job, task, template
from freeride_api.fields import TEMPLATE_LIMIT_BYTES
from freeride_api.quantity import MIB

ROOM_BYTES = TEMPLATE_LIMIT_BYTES - 1000


def weighing(size_bytes):
    """A template that no compression shrinks by much."""
    return template(args=[base64.b85encode(random.Random(0).randbytes(size_bytes)).decode()[:size_bytes]])


def peak_bytes(operator):
    status = Path(f"/proc/{operator.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


@contextmanager
def the_charts_policies(api, tenant):
    large = weighing(TEMPLATE_LIMIT_BYTES)
    render = [
        tool("helm"),
        "template",
        ROOT / "helm/freeride",
        "--show-only=templates/admission-policies.yaml",
    ]
    policies = api.directory / "policies.yaml"
    policies.write_bytes(
        subprocess.run([*render, "--kube-version=1.34"], capture_output=True, check=True).stdout
    )
    api.kubectl("apply", "-f", policies)
    trial = ["create", "-n", tenant.name, "--dry-run=server", "-f-"]
    try:
        until(lambda: api.kubectl(*trial, manifest=task(template=large), check=False).returncode)
        yield
    finally:
        api.kubectl("delete", "-f", policies)
        # The API server takes a moment to forget a policy.
        for build in (job, task):
            manifest = build("trial", template=large)
            until(lambda each=manifest: not api.kubectl(*trial, manifest=each, check=False).returncode)


def test_the_chart_refuses_a_large_template_and_an_older_resource_stays_usable(api, tenant):
    large = weighing(TEMPLATE_LIMIT_BYTES)
    tenant.apply(task("older", template=large))
    with the_charts_policies(api, tenant):
        for build in (job, task):
            with pytest.raises(requests.HTTPError, match="limit of 128Ki as JSON; move scripts"):
                tenant.apply(build(template=large))
            tenant.apply(build(template=weighing(ROOM_BYTES)))
        with pytest.raises(requests.HTTPError, match="limit of 128Ki"):
            tenant.edit("side", template=large)
        with pytest.raises(requests.HTTPError, match="unknown resource: memroy; use cpu"):
            tenant.edit("side", template=template(resources={"limits": {"cpu": 0.5, "memroy": "1Gi"}}))
        tenant.edit(
            "side", template=template(resources={"limits": {"example.com/fpga": 1}, "requests": None})
        )
        tenant.apply(job("watcher", selector={}))
        assert tenant.edit("older", suspend=True)["spec"]["template"] == large
        api.delete("sidetasks", tenant.name, "older")


def with_pod(container=None, **fields):
    return {"spec": template(**container or {})["spec"] | fields}


MOUNT = {"volumeMounts": [{"name": "dta", "mountPath": "/data"}]}
GAPS = [
    ("mounts dta, but has no volume", with_pod(MOUNT)),
    ("mounts dta, but has no volume", with_pod(MOUNT, volumes=None, initContainers=None)),
    ("mounts dta, but has no volume", with_pod(MOUNT, volumes=[{"name": "data", "emptyDir": {}}])),
    ("mounts dta, but has no volume", with_pod(initContainers=[{"name": "first", "image": "x"} | MOUNT])),
    ("no image for container main", with_pod(containers=[{"name": "main"}])),
    ("no image for container main", template(image=None)),
    ("no image for container first", with_pod(initContainers=[{"name": "first", "image": ""}])),
]
MISTAKES = [
    ("named .*My_Task.*; use at most 63", template(name="My_Task")),
    ("named .*a{64}.*; use at most 63", template(name="a" * 64)),
    ("named .*my.data.*; use at most 63", with_pod(volumes=[{"name": "my.data"}])),
    ("two volumes, named main", with_pod(initContainers=[{"name": "main", "image": "x"}])),
    ("two volumes, named v", with_pod(volumes=[{"name": "v"}, {"name": "v"}])),
    *(
        (f"requests more {name} than", template(resources={"requests": {name: more}, "limits": {name: less}}))
        for name, more, less in [("memory", "1Gi", "100Mi"), ("cpu", 0.5, "400m"), ("cpu", 2, 1.5)]
    ),
]
SOUND = [
    with_pod(MOUNT | {"name": "dta"}, volumes=[{"name": "dta"}]),
    with_pod({"name": "7" + "a" * 62, "volumeMounts": None, "resources": None}, volumes=None),
    template(resources={"requests": {"cpu": 0.5, "memory": "1Gi"}, "limits": {"cpu": "500m"}}),
    template(resources={"requests": {"memory": "1G"}, "limits": {"memory": "1Gi"}}),
]


def test_the_chart_refuses_a_template_that_makes_no_pod_and_an_older_resource_stays_usable(api, tenant):
    tenant.apply(task("older", template=with_pod(MOUNT | {"name": "My_Task", "image": None})))
    with the_charts_policies(api, tenant):
        for build in (job, task):
            for words, mistaken in MISTAKES:
                with pytest.raises(requests.HTTPError, match=words):
                    tenant.apply(build(template=mistaken))
            for words, incomplete in GAPS:  # which a webhook may fill
                trial = ["create", "-n", tenant.name, "--dry-run=server", "-f-"]
                assert re.search(
                    f"Warning: .*{words}", api.kubectl(*trial, manifest=build(template=incomplete)).stderr
                )
            for number, sound in enumerate(SOUND):
                tenant.apply(build(f"sound-{number}", template=sound))
        examples = ["-f", ROOT / "examples", "-f", ROOT / "examples/models"]
        api.kubectl("create", "-n", tenant.name, "--dry-run=server", "--warnings-as-errors", *examples)
        assert tenant.edit("older", suspend=True)["spec"]["suspend"]
        api.patch("sidetasks", tenant.name, "older/status", {"status": {"attempts": 1}})
        with pytest.raises(requests.HTTPError, match="My_Task"):
            tenant.edit("older", template=template(name="My_Task"))
        tenant.edit("older", template=template())


def test_a_job_that_started_before_the_limit_restarts_and_a_new_one_fails_with_the_cause(api, tenant, node):
    large = weighing(TEMPLATE_LIMIT_BYTES)
    tenant.apply(job("new", template=large))
    tenant.apply(job(template=large))
    api.patch(
        "pipelinetrainingjobs", tenant.name, "gpt/status", {"status": {"startTime": "2026-01-01T00:00:00Z"}}
    )
    with Operator(api):
        assert "the limit is 128Ki" in tenant.condition("new", "Failed", "InvalidTemplate")["message"]
        end(api, tenant.workers("gpt")[0], 1)
        tenant.workers("gpt", attempt=2)


@pytest.mark.slow
def test_the_operators_memory_is_bounded_whatever_templates_are_stored(api, tenant):
    huge = weighing(1_200_000)
    # Parsed, this one takes twenty times its size.
    intricate = template(resizePolicy=[{"a": []}] * (ROOM_BYTES // len('{"a":[]},')))
    for number in range(230):
        tenant.apply(task(f"huge-{number}", template=huge, suspend=True))
    for number in range(100):
        tenant.apply(task(f"intricate-{number}", template=intricate))

    with Operator(api) as operator:
        tenant.condition("huge-229", "Suspended", "Suspended")
        tenant.condition("intricate-99", "Placed", "NoJob")
        tenant.edit("huge-0", suspend=False)
        assert "1.14Mi as JSON" in tenant.condition("huge-0", "Failed", "InvalidTemplate")["message"]
        print(f"{peak_bytes(operator) / MIB:.0f} MiB at most")
        assert peak_bytes(operator) < 400 * MIB
