"""What the operator does for real GPU nodes: pods that fit their stack, and MPS pods that are upgraded."""

import pytest

from freeride_api import names
from freeride_api.names import Reason
from freeride_api.node import DeviceReport, MpsReport, NodeStatus
from freeride_operator.controller.mps_pods import Step, steps
from freeride_operator.objects.nodes import Node
from freeride_operator.objects.pods import Pod, Trouble
from freeride_operator.objects.templates import TemplateError
from freeride_operator.placement.reports import host_from
from freeride_operator.settings import Settings
from tests.operator import test_job_planner
from tests.operator.builders import START, exited, job, pod, template
from tests.operator.test_manifests import SHM, environment, side, trainer
from tests.operator.test_task_planner import Run


def node_with(**device):
    return NodeStatus(devices=(DeviceReport(index=2, id="GPU-2", state="Ready", owner="t", **device),))


@pytest.mark.parametrize("value", ["void", "2", "/var/run/nvidia-container-devices"])
def test_a_side_pod_names_its_gpu_as_the_nodes_own_plugin_does(value):
    first = side(node_with(visible_devices=value))["containers"][0]
    assert environment(first)["NVIDIA_VISIBLE_DEVICES"] == value


def test_a_side_pod_takes_its_trainers_runtime_class_unless_it_is_given_one():
    node = node_with(runtime_class="nvidia")
    assert side(node)["runtimeClassName"] == "nvidia"
    assert side(node, Settings(runtime_class="chosen"))["runtimeClassName"] == "chosen"
    assert "runtimeClassName" not in side(node_with())


def test_a_side_task_may_ask_for_a_nic_but_for_no_part_of_a_gpu():
    limits = side(template=template(resources={"limits": {"nvidia.com/hostdev": 1}}))
    assert limits["containers"][0]["resources"]["limits"]["nvidia.com/hostdev"] == 1
    for resource in ("nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"):
        with pytest.raises(TemplateError, match=resource):
            side(template=template(resources={"limits": {resource: 1}}))


def test_a_trainer_has_room_for_nccl_in_dev_shm():
    spec = trainer()
    (mount,) = spec["containers"][0]["volumeMounts"]
    assert mount["mountPath"] == "/dev/shm"
    assert spec["volumes"] == [{"name": mount["name"], "emptyDir": {"medium": "Memory"}}]


def test_a_trainers_own_dev_shm_is_kept():
    assert trainer(template=template(volumeMounts=SHM))["containers"][0]["volumeMounts"] == SHM
    on_host = template()
    on_host["spec"]["hostIPC"] = True
    assert "volumes" not in trainer(template=on_host)


def test_a_trainer_whose_gpus_come_by_dra_asks_the_device_plugin_for_none():
    claiming = template(resources={"claims": [{"name": "imex"}]})
    claiming["spec"]["resourceClaims"] = [{"name": "imex"}, {"name": "gpus"}]
    resources = trainer(template=claiming, gpuClaim="gpus")["containers"][0]["resources"]
    assert resources["claims"] == [{"name": "imex"}, {"name": "gpus"}]
    assert names.NVIDIA_RESOURCE not in resources["limits"]
    assert trainer(template=claiming)["containers"][0]["resources"]["limits"][names.NVIDIA_RESOURCE] == 1
    with pytest.raises(TemplateError, match="resourceClaims are: imex, gpus"):
        trainer(template=claiming, gpuClaim="gpu")


def unschedulable_job(nodes, **spec):
    claiming = template()
    claiming["spec"]["resourceClaims"] = [{"name": "gpus"}]
    run = test_job_planner.Run(template=claiming, **spec)
    run.room = [(node, {"pods": 10} | node.allocatable) for node in nodes]
    run.change(0, trouble=test_job_planner.UNSCHEDULABLE)
    return run


LINKED = Node("linked", allocatable={names.LINK_RESOURCE: 100})


def test_an_unschedulable_trainer_is_pointed_to_dra_only_where_that_applies():
    def message(*arguments, **spec):
        return unschedulable_job(*arguments, **spec).status.condition("Running").message

    assert "set spec.gpuClaim" in message([LINKED])
    assert "claim gpus" in message([LINKED], gpuClaim="gpus")
    assert "laim" not in message([Node("busy", allocatable={names.NVIDIA_RESOURCE: 8})])


@pytest.mark.parametrize(
    ("nodes", "linked"),
    [
        ([LINKED, Node("without GPUs")], True),
        ([Node("full", allocatable={names.LINK_RESOURCE: 100, "pods": 0}), Node("without GPUs")], True),
        ([LINKED, Node("link down", allocatable={names.LINK_RESOURCE: 0})], False),
        ([LINKED, Node("not harvested", labels={"nvidia.com/gpu.present": "true"})], False),
    ],
)
def test_a_trainer_that_waits_for_claimed_gpus_loses_its_link_only_to_reach_a_gpu_node(nodes, linked):
    run = unschedulable_job(nodes, gpuClaim="gpus")
    run.settle(10)
    assert run.status.workers[0].linked is linked


@pytest.mark.parametrize("report", [node_with(problem="no way"), node_with().but(problems=("no way",))])
def test_no_side_pod_is_placed_where_a_problem_is_reported(report):
    node = Node("a", allocatable={names.slot_resource(2): 4})
    (device,) = host_from(node, [], report, {"t": job()}, {}).devices
    assert device.closed == (Reason.NODE_UNSUITABLE, "node a cannot run side tasks: no way")


def refused_by_the_runtime(name, state):
    container = {"name": "main", "state": state}
    return Pod.from_json(
        {
            "metadata": {"namespace": "team", "name": name, "uid": f"{name}-uid"}
            | {"creationTimestamp": START.isoformat()},
            "spec": template()["spec"],
            "status": {
                "phase": "Failed" if "terminated" in state else "Pending",
                "containerStatuses": [container],
            },
        }
    )


def start_error(message):
    return {"terminated": {"reason": "StartError", "exitCode": 128, "message": message}}


@pytest.mark.parametrize(
    "state",
    [
        start_error("failed to inject CDI devices: unresolvable CDI devices management.nvidia.com/gpu=GPU-1"),
        start_error("error running prestart hook #0: nvidia-container-cli: initialization error: nvml error"),
        {"waiting": {"reason": "CreateContainerError", "message": "stat /dev/nvidia0: no such file"}},
    ],
)
def test_a_nodes_fault_spends_no_retry_and_the_node_is_passed_over(state):
    run = Run(backoffLimit=0)
    run.pods[run.placement.pod] = refused_by_the_runtime(run.placement.pod, state)
    run.settle()
    assert (run.status.failed, run.status.phase, run.status.placements) == (0, "Pending", ())
    assert run.status.retries[0].reason == "NodeFault"
    assert [each.node for each in run.status.avoided_nodes] == ["node"]


@pytest.mark.parametrize(
    "state",
    [
        start_error('exec: "pyton": executable file not found in $PATH'),
        {"terminated": {"reason": "Error", "exitCode": 1, "message": "my own words on /dev/nvidia0"}},
    ],
)
def test_a_tasks_own_fault_is_not_taken_for_the_nodes(state):
    assert refused_by_the_runtime("side", state).node_fault == ""


def mps_pod(revision, runs=None, **fields):
    labels = {"controller-revision-hash": revision} | ({names.RUNS_REVISION_LABEL: runs} if runs else {})
    return pod("mps", **{"labels": labels, "node": "a", "phase": "Running"} | fields)


SHARED = pod("trainer", node="a", requests={names.MPS_RESOURCE: 1})
SIDE = pod("side", node="a", requests={names.slot_resource(0): 1})
CRASHING = Trouble(Reason.CONTAINER_CANNOT_START, "cannot start mps: back-off")


@pytest.mark.parametrize(
    ("mps", "others", "expected"),
    [
        (mps_pod("new"), [], None),
        (mps_pod("old"), [], Step.REPLACE),
        (mps_pod("old"), [pod("isolated", node="a", requests={names.LINK_RESOURCE: 1})], Step.REPLACE),
        (mps_pod("old", node="b"), [SHARED], Step.REPLACE),
        (mps_pod("old"), [SHARED], Step.KEEP),
        (mps_pod("old"), [SIDE], Step.KEEP),
        (mps_pod("old", trouble=CRASHING), [SHARED], Step.REPLACE),
        (mps_pod("old", delete_by=START), [], Step.KEEP),
        (mps_pod("new", runs="old"), [SHARED], None),
        (mps_pod("new", runs="old"), [], Step.REPLACE),
        (mps_pod("newer", runs="new"), [], Step.KEEP),
        (mps_pod("new", runs="new"), [], None),
    ],
)
def test_an_outdated_mps_pod_is_replaced_only_when_no_client_would_end(mps, others, expected):
    assert list(steps([mps], "new", [mps, *others])) == ([(mps, expected)] if expected else [])


FAULTS = [
    ({"mps": MpsReport(healthy=False, message="no way")}, {}),
    ({"problems": ("no way",)}, {}),
    ({}, {"problem": "no way"}),
    ({}, {"state": "Faulted", "message": "no way"}),
]


def ended_on_a_gpu_node(code):
    run = Run(gpuMemory="1Gi", backoffLimit=0)
    run.node = {"mps": MpsReport(healthy=True)}
    run.change(report={"ended": True}, **exited(code))
    return run


@pytest.mark.parametrize(("node", "device"), FAULTS)
def test_a_pod_that_fails_while_its_node_has_a_fault_spends_no_retry_though_the_report_trails(node, device):
    run = ended_on_a_gpu_node(1)
    run.node, run.device = run.node | node, device
    run.settle(3)
    assert (run.counts(), run.status.retries[0].reason) == ((0, 0, 1), "NodeFault")
    assert "no way" in run.status.retries[0].message
    assert run.status.avoided_nodes == ()  # so that it returns as soon as the fault has passed


def test_a_pod_that_fails_on_a_sound_gpu_spends_a_retry_whatever_ails_another():
    run = ended_on_a_gpu_node(1)
    run.device = {"id": "GPU-7", "state": "Faulted"}
    run.settle(5)
    assert run.counts() == (0, 1, 0)


@pytest.mark.parametrize(("node", "device"), FAULTS)
def test_a_success_stands_whatever_the_node_reports(node, device):
    run = Run(gpuMemory="1Gi")
    run.node, run.device = node, device
    run.change(report={"ended": True}, **exited(0))
    assert run.counts() == (1, 0, 0)
