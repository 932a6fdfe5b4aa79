"""What the API server alone accepts and refuses. No operator runs here."""

import pytest
import requests

from e2e.api.simulated import Tenant, job, resource, task, template

SELECTOR = {"matchLabels": {"app": "llm"}}


@pytest.fixture(scope="module")
def namespace(api):
    return Tenant(api, "refusals").name


@pytest.fixture
def try_out(api, namespace):
    def create(manifest):
        path = api.path(manifest["kind"].lower() + "s", namespace)
        return api.request(
            "POST", path, json=manifest, params={"dryRun": "All", "fieldValidation": "Strict"}
        ).json()

    return create


def with_pod_fields(**fields):
    return {"spec": template()["spec"] | fields}


REFUSED = [
    ("spec.workers", job(workers=0)),
    ("spec.gpusPerWorker", job(gpusPerWorker=-1)),
    ("spec.worker", job(worker=2)),
    ("spec.harvest.maxSlowdownPercent", job(harvest={"maxSlowdownPercent": 0})),
    ("spec.harvest.trainerMemory", job(harvest={"trainerMemory": "60GB"})),
    ("spec.harvest.sharing", job(harvest={"sharing": "shared"})),
    ("spec.harvest.allowNamespaces[0]", job(harvest={"allowNamespaces": ["*"]})),
    ("exactly one of template", job(selector=SELECTOR, template=template())),
    ("exactly one of template", resource("PipelineTrainingJob", "gpt", {})),
    ("spec.workers", job(selector=SELECTOR, workers=1)),
    ("spec.maxRestarts", job(selector=SELECTOR, maxRestarts=3)),
    ("spec.suspend", job(selector=SELECTOR, suspend=True)),
    ("spec.harvest.sharing", job(selector=SELECTOR, harvest={"sharing": "Shared"})),
    ("matchExpressions[0].values", job(selector={"matchExpressions": [{"key": "a", "operator": "In"}]})),
    ("spec.template.spec.containers", job(template={"spec": {"containers": []}})),
    ("metadata.name", job("llama-3.1")),
    ("metadata.name", job("7b")),
    ("metadata.name", job("j" * 59)),
    ("metadata.name", task("t" * 64)),
    ("spec.template", resource("SideTask", "side", {})),
    *(
        ("spec.gpuMemory", task(gpuMemory=bad))
        for bad in ("500m", "4GB", "4gi", "4 Gi", "-1Gi", "", 4, 0, "9e99")
    ),
    *(("spec.pauseTimeout", task(pauseTimeout=bad)) for bad in ("500", "0s", "1d", "2h", 500)),
    ("spec.gpuThreadPercent", task(gpuThreadPercent=101)),
    ("spec.completions", task(completions=0)),
    ("spec.checkpoint.path", task(checkpoint={"path": "relative"})),
    ("spec.checkpoint.grace", task(checkpoint={"path": "/ckpt", "grace": "20"})),
    ("nvidia.com/gpu", task(template=template(resources={"limits": {"nvidia.com/gpu": 1}}))),
    ("priorityClassName", task(template=with_pod_fields(priorityClassName="high"))),
    ("nodeName", task(template=with_pod_fields(nodeName="node-1"))),
    ("livenessProbe", task(template=template(livenessProbe={"exec": {"command": ["true"]}}))),
    *(
        ("env[0].name", task(template=template(env=[{"name": name, "value": "all"}])))
        for name in (
            "NVIDIA_VISIBLE_DEVICES",
            "CUDA_MPS_CLIENT_PRIORITY",
            "CUDA_INJECTION64_PATH",
            "FREERIDE_SOCKET",
        )
    ),
    (
        "initContainers[0].env[0].name",
        task(template=with_pod_fields(initContainers=[{"name": "first", "env": [{"name": "NVIDIA_X"}]}])),
    ),
    *(
        (field, build(template=mistyped))
        for build in (job, task)
        for field, mistyped in [
            ("containers[0].comand", template(comand=["python"])),
            ("containers[0].command", template(command="python train.py")),
            ("containers[0].args[1]", template(args=["--epochs", 3])),
            ("containers[0].env[0].value", template(env=[{"name": "EPOCHS", "value": 3}])),
            ("containers[0].resources.limit", template(resources={"limit": {"memory": "1Gi"}})),
            ("resources.limits.memory", template(resources={"limits": {"memory": "1GB"}})),
            ("resources.requests.cpu", template(resources={"requests": {"cpu": "2 cores"}})),
            (
                "volumeMounts[0].mountpath",
                template(volumeMounts=[{"name": "v", "mountpath": "/v", "mountPath": "/v"}]),
            ),
            ("imagePullPolicy", template(imagePullPolicy="always")),
            ("spec.template.spec.nodeselector", with_pod_fields(nodeselector={"a": "b"})),
            (
                "persistentVolumeClaim.name",
                with_pod_fields(volumes=[{"name": "v", "persistentVolumeClaim": {"name": "c"}}]),
            ),
        ]
    ),
    ("spec.maxFailedIndexes", task(maxFailedIndexes=1)),
    ("set maxWait, finishWithin or finishBy", task(fallback={})),
    ("spec.fallback.finishWithin", task(fallback={"finishWithin": "2d"})),
    ("spec.fallback.finishBy", task(fallback={"finishBy": "2030-01-31 08:00"})),
    ("spec.harvest.lendMemory", job(harvest={"lendMemory": True})),
]


@pytest.mark.parametrize(("field", "manifest"), REFUSED, ids=[field for field, _ in REFUSED])
def test_an_impossible_resource_is_refused_and_the_field_is_named(try_out, field, manifest):
    with pytest.raises(requests.HTTPError) as refusal:
        try_out(manifest)
    assert field in refusal.value.response.json()["message"]


@pytest.mark.parametrize("amount", ["4Gi", "4G", "1.5Gi", "512Mi", "4e9", "4294967296", 4294967296])
def test_ordinary_amounts_of_memory_are_accepted(try_out, amount):
    assert try_out(task(gpuMemory=amount))["spec"]["gpuMemory"] == amount


def test_a_template_keeps_plain_numbers_nulls_and_the_parts_that_are_not_checked(try_out):
    pod = template(resources={"limits": {"cpu": 1, "nvidia.com/gpu": 1}, "requests": {"cpu": 0.5}}, args=None)
    pod["metadata"] = {"creationTimestamp": None}
    pod["spec"]["volumes"] = [{"name": "a", "emptyDir": None}, {"name": "b", "csi": {"driver": "any"}}]
    assert try_out(job(template=pod))["spec"]["template"] == pod


def test_only_the_template_or_the_selector_is_required(try_out):
    assert try_out(job(selector=SELECTOR))["spec"]["harvest"]["memoryHeadroom"] == "2Gi"
    assert try_out(task())["spec"]["pauseTimeout"] == "500ms"


def test_kubectl_apply_refuses_an_unknown_field(api, namespace):
    result = api.kubectl("apply", "-n", namespace, "-f", "-", manifest=task(gpuMem="4Gi"), check=False)
    assert 'unknown field "spec.gpuMem"' in result.stderr


@pytest.mark.parametrize(
    ("manifest", "edit", "field"),
    [
        (job(workers=2), {"workers": 3}, "spec.workers"),
        (job(workers=2), {"workers": None}, "spec.workers"),
        (job(), {"gpusPerWorker": 2}, "spec.gpusPerWorker"),
        (job(), {"template": template(image="other")}, "spec.template"),
        (job(), {"harvest": {"sharing": "Shared"}}, "spec.harvest.sharing"),
        (job(harvest={"sharing": "Shared"}), {"harvest": None}, "spec.harvest.sharing"),
        (job(selector=SELECTOR), {"selector": {"matchLabels": {"app": "other"}}}, "spec.selector"),
        (task(), {"completions": 2}, "spec.completions"),
        (task(), {"checkpoint": {"path": "/ckpt"}}, "spec.checkpoint"),
        (task(checkpoint={"path": "/ckpt"}), {"checkpoint": {"path": "/other"}}, "spec.checkpoint"),
        (task(checkpoint={"path": "/ckpt"}), {"checkpoint": None}, "spec.checkpoint"),
    ],
)
def test_an_immutable_field_cannot_be_edited(tenant, manifest, edit, field):
    tenant.apply(manifest)
    with pytest.raises(requests.HTTPError, match=f"{field}: .*is immutable"):
        tenant.edit(manifest["metadata"]["name"], **edit)


def test_plain_kubectl_apply_installed_the_definitions(api):
    annotations = "jsonpath={.items[*].metadata.annotations}"
    assert api.kubectl("get", "crd", "-o", annotations).stdout.count("last-applied-configuration") == 3
