import pytest

from freeride_api.names import Backend
from freeride_sidecar.cluster.kubelet.plugin import merged
from freeride_sidecar.cluster.kubelet.wire import Allocation
from freeride_sidecar.cluster.resources import slot_resources
from freeride_sidecar.cluster.settings import Settings
from freeride_sidecar.model import Device

GPUS = [Device(0, "GPU-a", "H100", 1), Device(1, "GPU-b", "H100", 1, "MIG"), Device(2, "GPU-c", "H100", 1)]


def test_each_usable_gpu_has_a_resource_of_its_own():
    resources = slot_resources(GPUS, 1, print, print)
    assert {each.name: each.ids for each in resources} == {
        "freeride.dev/gpu-0": ("GPU-a/0",),
        "freeride.dev/gpu-2": ("GPU-c/0",),
    }


@pytest.mark.parametrize(("node", "cores"), [("node1", (3,)), ("node2", (0, 1))])
def test_a_nodes_own_cores_replace_the_default(node, cores):
    arguments = [f"--node={node}", "--backend=cpu", "--cpu-cores=[0,1]", '--cpu-cores-by-node={"node1":[3]}']
    assert Settings.from_arguments(arguments).cpu_cores == cores


def test_plugins_register_wherever_the_kubelet_listens(tmp_path):
    settings = Settings("node1", Backend.CPU, kubelet_dir=tmp_path, default_plugin_dir=tmp_path / "default")
    (tmp_path / "device-plugins").mkdir()
    assert settings.plugin_dir == tmp_path / "default"
    (tmp_path / "device-plugins" / "kubelet.sock").touch()
    assert settings.plugin_dir == tmp_path / "device-plugins"


def test_of_merged_allocations_the_last_one_sets_a_variable_or_a_mount_point():
    def allocation(value, **more):
        mounts = [{"container_path": "/dev/shm", "host_path": value}]
        return Allocation(environment={"A": value} | more, mounts=mounts)

    assert merged(allocation("theirs", B="kept"), allocation("ours")) == allocation("ours", B="kept")


def test_a_variable_is_sent_as_an_entry_of_the_kubelets_map():
    assert Allocation(environment={"A": "b"}).SerializeToString() == b"\x0a\x06\x0a\x01A\x12\x01b"
