import pytest

from e2e.api.control_plane import until
from e2e.api.simulated import container_status, end, finish_deleting, job, set_status, task, template

pytestmark = pytest.mark.usefixtures("operator")
LINK = "freeride.dev/link"


def limits(pod):
    return pod["spec"]["containers"][0]["resources"]["limits"]


def start_all(tenant, node, attempt=1):
    pods = tenant.workers("gpt", attempt)
    for pod in pods:
        node.start(pod)
    tenant.condition("gpt", "Running", "PodsRunning")
    return pods


def test_a_job_becomes_a_service_and_torchrun_pods_and_completes(api, tenant, node):
    tenant.apply(job(workers=2, gpusPerWorker=2))
    pods = start_all(tenant, node)

    assert api.get("services", tenant.name, "gpt")["spec"]["clusterIP"] == "None"
    environment = {each["name"]: each["value"] for each in pods[1]["spec"]["containers"][0]["env"]}
    assert (environment["PET_NODE_RANK"], environment["PET_NPROC_PER_NODE"]) == ("1", "2")
    assert environment["PET_MASTER_ADDR"] == f"{pods[0]['spec']['hostname']}.{pods[0]['spec']['subdomain']}"
    assert limits(pods[0]) == {"nvidia.com/gpu": "2", LINK: "1"}
    header, row = api.kubectl("get", "ptj", "-n", tenant.name).stdout.splitlines()
    assert (header.split()[:4], row.split()[:4]) == (
        ["NAME", "PHASE", "READY", "RESTARTS"],
        ["gpt", "Running", "2/2", "0"],
    )

    for pod in pods:
        end(api, pod, 0)
    api.kubectl("wait", "-n", tenant.name, "--for=condition=Complete", "ptj/gpt")
    assert tenant.events("gpt", "Completed")[0]["type"] == "Normal"
    assert len(tenant.pods("gpt")) == 2


def test_a_gang_schedulers_fields_reach_the_pods(tenant):
    pod = template()
    pod["metadata"] = {"labels": {"queue": "a"}, "annotations": {"scheduling.k8s.io/group-name": "gang"}}
    pod["spec"]["schedulerName"] = "volcano"
    tenant.apply(job(template=pod))
    (made,) = tenant.workers("gpt")
    assert made["spec"]["schedulerName"] == "volcano"
    assert made["metadata"]["labels"]["queue"] == "a"
    assert made["metadata"]["annotations"]["scheduling.k8s.io/group-name"] == "gang"


def test_one_failure_restarts_the_whole_group_until_the_restarts_are_spent(api, tenant, node):
    tenant.apply(job(workers=2, maxRestarts=1))
    first, second = start_all(tenant, node)
    end(api, first, 3)
    assert "exited with code 3" in tenant.events("gpt", "Restarting")[0]["message"]
    until(lambda: [pod["metadata"]["name"] for pod in tenant.pods("gpt")] == [second["metadata"]["name"]])
    assert tenant.status("gpt")["phase"] == "Restarting"
    finish_deleting(api, second)

    first, second = start_all(tenant, node, attempt=2)
    end(api, second, 4)
    assert "exited with code 4" in tenant.condition("gpt", "Failed", "MaxRestartsExceeded")["message"]
    finish_deleting(api, first)
    assert [pod["status"]["phase"] for pod in tenant.pods("gpt")] == ["Failed"]


def test_suspending_deletes_the_pods_and_resuming_spends_no_restart(api, tenant, node):
    tenant.apply(job())
    (pod,) = start_all(tenant, node)
    tenant.edit("gpt", suspend=True)
    assert tenant.condition("gpt", "Suspended", "Suspended")["observedGeneration"] == 2
    finish_deleting(api, pod)
    tenant.edit("gpt", suspend=False)
    start_all(tenant, node, attempt=2)
    status = tenant.status("gpt")
    assert status["restarts"] == 0
    assert {each["observedGeneration"] for each in status["conditions"]} == {3}
    assert tenant.events("gpt", "Resumed")


def test_a_deadline_fails_the_job_and_a_ttl_then_deletes_it_with_its_service(api, tenant):
    tenant.apply(job(activeDeadlineSeconds=1))
    tenant.condition("gpt", "Failed", "DeadlineExceeded")
    until(lambda: not tenant.pods("gpt"))
    tenant.edit("gpt", ttlSecondsAfterFinished=1)
    until(lambda: not api.list("pipelinetrainingjobs", tenant.name) and not api.list("services", tenant.name))


def test_harvest_settings_change_without_touching_the_pods(api, tenant, node):
    tenant.train(node, [8])
    tenant.apply(task(gpuMemory="1Gi"))
    tenant.placed("side")
    before = tenant.pods("gpt")
    tenant.edit("gpt", harvest={"enabled": False, "maxSlowdownPercent": 0.3, "trainerMemory": "60Gi"})
    tenant.condition("gpt", "Harvesting", "HarvestDisabled")
    tenant.condition("side", "Placed", "HarvestDisabled")
    assert tenant.pods("gpt") == before
    assert tenant.pods("side") == []


def test_status_gives_each_stages_bubbles_and_free_memory_and_the_saving_with_its_prices(tenant, node):
    tenant.apply(job(gpusPerWorker=2))
    totals = {"trainingSeconds": 101, "bubbleSeconds": 40, "harvestedSeconds": 32}
    node.train(tenant.workers("gpt")[0], [4, 8], timeIncrease=0.01, slowdown=0.004, **totals)
    tenant.apply(task(gpuMemory="3Gi"))
    until(lambda: tenant.status("gpt")["sideTasks"] == 1)

    status = tenant.status("gpt")
    assert [stage["freeBytes"] >> 30 for stage in status["stages"]] == [1, 8]
    assert status["stages"][0]["bubbles"][0] == {"kind": "recv", "seconds": 0.12, "share": 0.2}
    assert (status["bubblePercent"], status["slowdownPercent"]) == (40, 0.4)
    savings = status["savings"]
    assert (savings["trainingPricePerHour"], savings["sidePricePerHour"]) == (4, 1)
    assert (savings["timeIncrease"], savings["costSaving"]) == (0.01, 0.07)


def test_a_trainer_rejected_for_the_link_is_recreated_without_it(api, tenant, node):
    tenant.apply(job(workers=2))
    first, second = tenant.workers("gpt")
    message = f"Allocate failed due to no healthy devices present; cannot allocate unhealthy devices {LINK}"
    set_status(api, second, phase="Failed", reason="UnexpectedAdmissionError", message=message)
    tenant.events("gpt", "LinkDropped")

    kept, replaced = start_all(tenant, node)
    assert kept["metadata"]["uid"] == first["metadata"]["uid"]
    assert limits(replaced) == {"nvidia.com/gpu": "1"}
    assert tenant.status("gpt")["restarts"] == 0
    tenant.condition("gpt", "Harvesting", "LinkMissing")


def test_a_trainer_unschedulable_for_the_link_is_recreated_without_it(api, tenant, new_node):
    new_node(link=False)
    tenant.apply(job())
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    unschedulable |= {"message": f"1 Insufficient {LINK}", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    set_status(api, tenant.workers("gpt")[0], conditions=[unschedulable])
    tenant.events("gpt", "LinkDropped")
    assert LINK not in limits(tenant.workers("gpt")[0])


def test_a_selector_job_harvests_others_pods_says_what_they_lack_and_never_changes_them(api, tenant, node):
    def theirs(name, resources):
        pod = template(resources={"limits": resources}) | {
            "metadata": {"name": name, "labels": {"app": "llm"}}
        }
        return api.create("pods", tenant.name, pod)

    tenant.apply(job("older", selector={"matchLabels": {"app": "llm"}}))
    tenant.condition("older", "Running", "NoMatchingPods")
    node.train(theirs("unlinked", {"nvidia.com/gpu": 1}), [0], state="NoSignals")
    assert LINK in tenant.condition("older", "Harvesting", "LinkMissing")["message"]
    api.delete("pods", tenant.name, "unlinked", gracePeriodSeconds=0)
    node.train(theirs("linked", {"nvidia.com/gpu": 1, LINK: 1}), [8], state="NoSignals")
    tenant.condition("older", "Harvesting", "HookMissing")
    before = api.get("pods", tenant.name, "linked")

    tenant.apply(job("younger", selector={"matchExpressions": [{"key": "app", "operator": "Exists"}]}))
    tenant.condition("younger", "Running", "NoMatchingPods")
    node.devices[1]["state"] = "Ready"
    node.publish()
    tenant.apply(task(gpuMemory="1Gi"))
    assert tenant.placed("side")[0]["job"] == f"{tenant.name}/older"

    api.delete("pipelinetrainingjobs", tenant.name, "older")
    assert tenant.placed("side", attempts=2)[0]["job"] == f"{tenant.name}/younger"
    assert api.get("pods", tenant.name, "linked") == before


@pytest.mark.parametrize(
    ("volume", "words"),
    [
        ({"name": "Not_A_Name"}, "spec.volumes[0].name"),
        ({"name": "v", "csi": {"drivr": "any"}}, 'unknown field "spec.volumes[0].csi.drivr"'),
        ({"name": "v", "csi": {"driver": ["any"]}}, "driver"),
    ],
)
def test_a_bad_template_that_apply_lets_through_fails_the_job_in_plain_words(tenant, volume, words):
    tenant.apply(job(template={"spec": template()["spec"] | {"volumes": [volume]}}))
    assert words in tenant.condition("gpt", "Failed", "InvalidTemplate")["message"]


def test_a_missing_image_reaches_a_condition(api, tenant):
    tenant.apply(job())
    waiting = container_status({"waiting": {"reason": "ImagePullBackOff"}})
    set_status(api, tenant.workers("gpt")[0], containerStatuses=waiting)
    assert "example.invalid/work:1" in tenant.condition("gpt", "Running", "ImageUnavailable")["message"]


def test_a_quota_reaches_a_condition_stalls_no_other_job_and_is_tried_again(api, tenant, new_tenant):
    api.create("resourcequotas", tenant.name, {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}})
    until(lambda: api.get("resourcequotas", tenant.name, "none")["status"]["used"])
    tenant.apply(job())
    assert "exceeded quota" in tenant.condition("gpt", "Running", "CreateFailed")["message"]
    other = new_tenant()
    other.apply(job())
    other.workers("gpt")
    api.delete("resourcequotas", tenant.name, "none")
    tenant.workers("gpt")


def test_a_service_of_the_same_name_reaches_a_condition_and_is_left_alone(api, tenant):
    theirs = api.create(
        "services", tenant.name, {"metadata": {"name": "gpt"}, "spec": {"ports": [{"port": 80}]}}
    )
    tenant.apply(job())
    assert "already exists" in tenant.condition("gpt", "Running", "CreateFailed")["message"]
    assert api.get("services", tenant.name, "gpt") == theirs
    assert tenant.pods("gpt") == []


def test_the_longest_names_that_apply_accepts_work(tenant, node):
    tenant.train(node, [8], name="j" * 58)
    dotted = "v1.2-" + "t" * 58
    tenant.apply(task(dotted, gpuMemory="1Gi"))
    assert tenant.placed(dotted)[1]["metadata"]["labels"]["freeride.dev/side-task"] == dotted
    assert tenant.events(dotted, "Placed")
