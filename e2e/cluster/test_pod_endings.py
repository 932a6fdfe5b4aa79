"""Pods that fail, are disrupted, cannot start, or have more containers than their main one."""

import base64
import json
import secrets

import pytest

from e2e.cluster.kube import eventually, run
from e2e.cluster.manifests import claim, main_container, mount, volume

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture
def meshed(kube, light, tmp_path):
    """A namespace in which a webhook puts the container `proxy` first in every new pod."""
    kube.apply(light.pod("injector", "injector", {}, terminationGracePeriodSeconds=0))
    eventually(lambda: kube.status("pod", "injector")["phase"] == "Running", "the webhook's pod")
    address = kube.status("pod", "injector")["podIP"]
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=injector"]
    run([*request, "-addext", f"subjectAltName=IP:{address}", "-keyout", key, "-out", certificate])
    install = "cat >/tmp/new && mv /tmp/new /tmp/tls.pem"
    kube("exec", "-i", "injector", "--", "sh", "-c", install, stdin=key.read_text() + certificate.read_text())
    webhook = {
        "name": "injector.freeride.dev",
        "clientConfig": {
            "url": f"https://{address}:8443",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    kube.apply(header | {"metadata": {"name": kube.namespace}, "webhooks": [webhook]})
    try:
        trial = json.dumps(light.pod("trial", "plain", {}))
        eventually(
            lambda: '"proxy"' in kube("create", "--dry-run=server", "-o=json", "-f-", stdin=trial),
            "injection",
        )
        yield kube
    finally:
        kube("delete", "mutatingwebhookconfiguration", kube.namespace)


def await_stopped(kube, pod):
    eventually(lambda: kube.status("pod", pod)["phase"] in ("Succeeded", "Failed"), f"{pod} to stop")


def test_other_containers_hide_neither_the_end_of_side_work_nor_a_dead_trainer(meshed, light):
    kube = meshed
    rider = light.task("rider", "--steps=5", backoffLimit=0)
    pod = rider["spec"]["template"]["spec"]
    pod["containers"].append(main_container(rider) | {"name": "helper", "command": ["sleep", "infinity"]})
    pod["terminationGracePeriodSeconds"] = 2
    kube.apply(light.job("job", maxRestarts=0), rider)

    side_pod = kube.await_complete("rider")["lastPlacement"]["pod"]
    trainer = kube.status("ptj", "job")["workers"][0]["pod"]
    assert kube.get("pod", trainer)["spec"]["containers"][0]["name"] == "proxy"
    kube(
        "exec",
        trainer,
        "--container=main",
        "--",
        "sh",
        "-c",
        "(sleep 0.5; touch /tmp/fail) >/dev/null 2>&1 &",
    )

    failed = kube.await_reason("ptj", "job", "Failed", "MaxRestartsExceeded")
    assert "container main exited with code 1" in failed["message"]
    for name, field in ((side_pod, "digest"), (trainer, "loss")):
        await_stopped(kube, name)
        assert field in kube.json_log(name)[-1]
    assert kube.status("st", "rider")["phase"] == "Complete"


def test_failed_pods_stay_with_their_logs(cpu, kube, light):
    doomed = light.job("doomed", node=cpu.nodes[1], maxRestarts=0)
    rider = light.task("rider", backoffLimit=0)
    for each in (doomed, rider):
        main_container(each)["command"] = ["sh", "-c", "sleep 2; echo boom; exit 1"]
    kube.apply(light.job("job", node=cpu.nodes[0]), doomed, rider)

    kube.await_reason("ptj", "doomed", "Failed", "MaxRestartsExceeded")
    kube.await_reason("st", "rider", "Failed", "BackoffLimitExceeded")

    for label in ("freeride.dev/job=doomed", "freeride.dev/side-task=rider"):
        (pod,) = kube.list("pods", label)
        await_stopped(kube, pod["metadata"]["name"])
        assert "deletionTimestamp" not in kube.get("pod", pod["metadata"]["name"])["metadata"]
        assert kube("logs", pod["metadata"]["name"]) == "boom\n"


def test_a_drain_moves_a_job_and_spends_no_restart(kube, light):
    name = f"job-{secrets.token_hex(3)}"
    kube.apply(light.job(name, maxRestarts=0))
    (before,) = kube.await_stages(name, 1)
    try:
        options = f"--pod-selector=freeride.dev/job={name}", "--delete-emptydir-data", "--timeout=100s"
        kube("drain", before["node"], *options)
        eventually(lambda: kube.status("ptj", name)["attempt"] == 2, "new pods")
        (after,) = kube.await_stages(name, 1)
    finally:
        kube("uncordon", before["node"])
    assert after["node"] != before["node"]
    assert kube.status("ptj", name)["restarts"] == 0


def test_pods_that_cannot_start_say_why_and_give_their_slots_back(kube, light):
    secretive = light.task("secretive", "--steps=5", priority=5)
    mount(secretive["spec"]["template"], "token", "/token", {"secret": {"secretName": "absent"}})
    typo = light.task("typo", priority=10, completions=8, parallelism=8)
    main_container(typo).update(image="localhost/mistyped:1", imagePullPolicy="Never")
    kube.apply(light.job("job"), light.task("working", completions=3, parallelism=3), secretive)
    assert (
        '"absent" not found'
        in kube.await_reason("st", "secretive", "Running", "ContainerCannotStart")["message"]
    )
    eventually(lambda: kube.status("st", "working")["active"] == 3, "every slot to be taken")

    kube.apply(typo)
    assert "mistyped" in kube.await_reason("st", "typo", "Running", "ImageUnavailable")["message"]

    for name in ("secretive", "typo"):
        eventually(lambda name=name: kube.status("st", name)["evictions"], f"{name} to give its slot back")
    eventually(lambda: kube.status("st", "working")["active"] == 3, "the evicted task to return")
    assert kube.status("st", "working")["evictions"] <= 1
    assert kube.status("st", "typo")["failed"] == 0


def test_a_pod_waits_for_a_slow_volume_and_no_node_is_blamed_for_a_missing_one(kube, light):
    if kube.target.shared_dir is None:
        pytest.skip("this cluster's storage class decides when a claim is bound")
    backing, unbound = volume(kube.namespace, "late", kube.target.shared_dir)
    slow, typo = light.task("slow"), light.task("typo")
    mount(slow["spec"]["template"], "data", "/data", claim("late"))
    mount(typo["spec"]["template"], "data", "/data", claim("mistyped"))
    kube.apply(light.job("job"), unbound, slow)
    assert "unbound" in kube.await_reason("st", "slow", "Running", "Unschedulable")["message"]

    kube.apply(typo)
    eventually(lambda: kube.status("st", "typo")["evictions"], "typo to give its slot back")
    status = kube.status("st", "typo")
    assert not status.get("avoidedNodes")
    assert '"mistyped" not found' in status["startFailure"]["message"]

    kube.apply(backing)
    kube.await_steps("slow")
    assert kube.status("st", "slow")["attempts"] == 1
