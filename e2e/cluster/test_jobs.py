import pytest

from e2e.cluster.given import environment
from e2e.cluster.kube import eventually
from e2e.cluster.manifests import main_container, mount, selecting, stateful_set
from e2e.cluster.supplied import assert_is_supplied, without_sdk

pytestmark = pytest.mark.usefixtures("cpu")


def test_one_workers_failure_restarts_the_group_and_harvesting_resumes(kube, light):
    kube.apply(light.job("job", workers=2, maxRestarts=1), light.task("rider", backoffLimit=0))
    before = {stage["pod"] for stage in kube.await_stages("job", 2)}
    ridden = kube.await_steps("rider")

    kube.touch(min(before), "/tmp/fail")

    eventually(lambda: kube.status("ptj", "job")["restarts"] == 1, "a restart")
    kube.await_steps("rider", not_in=ridden["pod"])
    after = {stage["pod"] for stage in kube.await_stages("job", 2)}
    assert not before & after

    kube.touch(min(after), "/tmp/fail")
    kube.await_reason("ptj", "job", "Failed", "MaxRestartsExceeded")


def test_harvest_settings_change_on_a_running_job_without_touching_its_pod(kube, light):
    kube.apply(light.job("job"), light.task("rider", backoffLimit=0))
    ridden = kube.await_steps("rider")

    kube.patch("ptj", "job", {"harvest": {"enabled": False}})
    eventually(lambda: kube.status("ptj", "job")["stages"][0]["state"] == "Measuring", "measuring only")
    eventually(lambda: not kube.list("pods", "freeride.dev/side-task"), "the side pod to go")

    kube.patch("ptj", "job", {"harvest": {"enabled": True, "waits": "All"}})
    assert kube.await_steps("rider", not_in=ridden["pod"])["trainerPodUID"] == ridden["trainerPodUID"]
    assert "cpu back end" in kube.await_reason("ptj", "job", "Harvesting", "BubblesOffered")["message"]


def test_pods_that_share_a_core_get_one_thread_that_does_not_spin_unless_they_say_otherwise(kube, light):
    job = light.job("job")
    main_container(job)["env"] = [{"name": "OMP_NUM_THREADS", "value": "4"}]
    kube.apply(job, light.task("rider"))
    trainer = environment(kube, kube.await_stages("job", 1)[0]["pod"])
    side = environment(kube, kube.await_steps("rider")["pod"])
    assert (trainer["OMP_NUM_THREADS"], trainer["OMP_WAIT_POLICY"]) == ("4", "PASSIVE")
    assert (side["OMP_NUM_THREADS"], side["OMP_WAIT_POLICY"]) == ("1", "PASSIVE")


def test_a_selector_harvests_a_stateful_sets_pods_and_never_changes_them(new_namespace, light):
    kube = new_namespace("privileged")
    device = {"freeride.dev/cpu-device": 1}
    linked = stateful_set("linked", light.template("trainer", limits=device | {"freeride.dev/link": 1}))
    main_container(without_sdk(linked, kube.target))["env"] = [{"name": "FREERIDE_AUTO_ATTACH", "value": "1"}]
    unlinked = light.template("trainer", limits=device)
    kube.apply(linked, stateful_set("other", unlinked))
    rider = light.task("rider")
    # With its job deleted it gets no bubble in which to leave, and so stays for most of this.
    rider["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 3
    kube.apply(selecting("linked"), selecting("other"), rider)
    assert kube.await_steps("rider")["job"] == f"{kube.namespace}/linked"
    kube.await_reason("ptj", "other", "Harvesting", "LinkMissing")
    before = kube.get("pod", "linked-0")

    directory = {"hostPath": {"path": "/var/run/freeride", "type": "DirectoryOrCreate"}}
    kube.apply(stateful_set("other", mount(unlinked, "freeride", "/var/run/freeride", directory)))
    kube("delete", "ptj", "linked")

    eventually(lambda: kube.await_steps("rider")["job"] == f"{kube.namespace}/other", "the task to move")
    after = kube.get("pod", "linked-0")
    assert (after["metadata"]["uid"], after["spec"]) == (before["metadata"]["uid"], before["spec"])
    kube.await_training("linked-0")
    assert_is_supplied(kube, "linked-0")
