"""What a node says that it cannot do, before any pod is placed."""

import pytest

from freeride_api.names import Backend
from freeride_api.node import DeviceReport, HarvestNode, MpsReport, NodeStatus
from freeride_sidecar.cluster.gpu_node import GpuNode
from freeride_sidecar.cluster.kubelet.wire import Allocation
from freeride_sidecar.cluster.selftest import problems_of
from freeride_sidecar.cluster.settings import Settings
from freeride_sidecar.cluster.supply import Supply
from tests.mounts import tmpfs

GPU = DeviceReport(index=0, id="GPU-a", state="Free")


def described(gate_dir):
    return GpuNode(Settings("node1", Backend.NVIDIA, gate_dir=gate_dir), None).describe(NodeStatus())


def test_a_gate_folder_that_cannot_hold_programs_is_a_limit_with_its_remedy(tmp_path):
    with tmpfs(tmp_path, "noexec") as folder:
        status, supply = described(folder), Supply(folder)
        assert supply.allocation() == Allocation()
    assert "is mounted noexec; set the chart's nvidia.gateDir" in supply.limit
    assert (status.launch_gate, status.problems) == (False, ())
    assert "is mounted noexec; set the chart's nvidia.gateDir" in status.limits[0]


def test_so_is_one_that_cannot_be_written(tmp_path):
    assert "nvidia.gateDir" in described(tmp_path / "absent").limits[0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"limits": ("one user at a time; upgrade",)}, []),
        ({"devices": (GPU, GPU.but(problem="shared"))}, []),
        ({"devices": (GPU.but(problem="shared"),)}, ["node1: shared"]),
        ({"problems": ("no MPS",), "message": "no MPS"}, ["node1: no MPS"]),
        ({"mps": MpsReport(healthy=False, message="no pod")}, ["node1: no pod"]),
    ],
)
def test_helm_test_fails_on_a_node_that_can_take_no_side_pod(changes, expected):
    node = HarvestNode(metadata={"name": "node1"}, status=NodeStatus(devices=(GPU,)).but(**changes))
    assert problems_of([node]) == expected
