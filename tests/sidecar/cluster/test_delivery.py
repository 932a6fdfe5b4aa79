"""How GPUs reach side pods when a node's plugin is odd or away. e2e/ has each stack on a real kubelet."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from freeride_api.client import ApiError
from freeride_api.names import Backend
from freeride_sidecar.cluster.delivery import Deliveries, Way
from freeride_sidecar.cluster.gpu_names import GpuNames
from freeride_sidecar.cluster.kubelet import wire
from freeride_sidecar.cluster.kubelet.plugin import merged
from freeride_sidecar.cluster.kubelet.pod_resources import Holding
from freeride_sidecar.cluster.kubelet.wire import Allocation
from freeride_sidecar.cluster.settings import Settings
from freeride_sidecar.model import Device
from tests.sidecar.cluster.sockets import serving

GPU = Device(0, "GPU-a", "H100", 80 << 30, minor=3)
BY_CDI = Allocation(cdi_devices=[{"name": "k8s.device-plugin.nvidia.com/gpu=GPU-a"}])


def without_dra(*_):
    raise ApiError("not found", 404)


class Node:
    def __init__(self, folder):
        self.folder, self.offers, self.asked = folder, ["GPU-a"], 0
        self.settings = Settings("node1", Backend.NVIDIA, kubelet_dir=folder, default_plugin_dir=folder)

    def deliveries(self, **settings):
        names = GpuNames(SimpleNamespace(read=without_dra), "node1", [GPU])
        return Deliveries(replace(self.settings, **settings), [GPU], names, self.folder)

    def kubelet(self):
        def offers(_):
            devices = [{"resource_name": "nvidia.com/gpu", "ids": self.offers}]
            return wire.serialize(wire.AllocatableResources(devices=devices))

        self.settings.pod_resources_socket.parent.mkdir()
        return serving(
            self.settings.pod_resources_socket, "v1.PodResourcesLister", "GetAllocatableResources", offers
        )

    def plugin(self, allocation):
        def allocate(_):
            self.asked += 1
            return wire.serialize(wire.AllocateResponse(containers=[allocation]))

        return serving(self.folder / "nvidia-gpu.sock", "v1beta1.DevicePlugin", "Allocate", allocate)


@pytest.fixture
def node(directory):
    node = Node(directory)
    with node.kubelet():
        yield node


def refreshed(deliveries):
    deliveries.refresh()
    return deliveries.of("GPU-a")


@pytest.mark.parametrize(
    ("allocation", "visible"),
    [
        (BY_CDI, "void"),
        (Allocation(annotations={"cdi.k8s.io/nvidia-device-plugin_1": "nvidia.com/gpu=GPU-a"}), "void"),
        (merged(BY_CDI, Allocation(environment={"NVIDIA_VISIBLE_DEVICES": "GPU-a"})), "GPU-a"),
    ],
)
def test_cdi_is_passed_on_as_the_plugin_gives_it(node, allocation, visible):
    with node.plugin(allocation):
        delivery = refreshed(node.deliveries())
    assert (delivery.way, delivery.allocation, delivery.visible_devices) == (Way.CDI, allocation, visible)


def test_a_plugin_is_asked_once_and_its_answer_stands_until_the_next_plugin_gives_another(node):
    deliveries = node.deliveries()
    with node.plugin(BY_CDI):
        assert refreshed(deliveries) == refreshed(deliveries)
    assert (node.asked, refreshed(deliveries).allocation) == (1, BY_CDI)
    node.offers = []
    assert refreshed(deliveries).allocation == BY_CDI

    node.offers = ["GPU-a"]
    with node.plugin(Allocation(environment={"NVIDIA_VISIBLE_DEVICES": "0"})):
        assert refreshed(deliveries).way is Way.VARIABLE


def test_under_an_unknown_plugin_side_pods_get_the_variable_and_the_admin_a_hint(node):
    deliveries = node.deliveries()
    assert refreshed(deliveries).problem

    delivery = refreshed(deliveries)

    assert (delivery.problem, delivery.visible_devices) == ("", "GPU-a")
    assert "nvidia.cdiKind" in delivery.limit


@pytest.mark.parametrize(
    ("offers", "cause"),
    [([], "nothing offers"), (["GPU-a::0", "GPU-a::1"], "time-slicing"), (["nvidia3/vgpu0"], "time-slicing")],
)
def test_a_gpu_that_is_not_offered_whole_takes_no_side_pod(node, offers, cause):
    node.offers = offers
    with node.plugin(BY_CDI):
        delivery = refreshed(node.deliveries())
    assert delivery.way is None
    assert cause in delivery.problem


def test_the_charts_cdi_kind_overrides_the_plugin_only_where_the_runtime_can_resolve_it(node):
    (node.folder / "run/cdi").mkdir(parents=True)
    (node.folder / "run/cdi/a.json").write_text('{"kind":"management.nvidia.com/gpu","devices":["GPU-a"]}')
    deliveries = node.deliveries(cdi_kind="nvidia.com/gpu")
    with node.plugin(BY_CDI):
        assert "unset the chart's nvidia.cdiKind" in refreshed(deliveries).problem

        (node.folder / "run/cdi/b.yaml").write_text("kind: nvidia.com/gpu\ndevices:\n- name: GPU-a\n")

        assert refreshed(deliveries).allocation == Allocation(cdi_devices=[{"name": "nvidia.com/gpu=GPU-a"}])


def test_gkes_and_dras_names_become_uuids_and_a_pools_latest_generation_counts():
    def published(generation, uuid):
        device = {"name": "gpu-0", "attributes": {"uuid": {"string": uuid}}}
        return {"spec": {"pool": {"name": "node1", "generation": generation}, "devices": [device]}}

    api = SimpleNamespace(read=lambda *_: {"items": [published(2, "GPU-b"), published(1, "GPU-old")]})
    held = [("nvidia.com/gpu", "nvidia3"), ("gpu.nvidia.com", "node1/gpu-0"), ("nvidia.com/hostdev", "nic0")]

    holdings = GpuNames(api, "node1", [GPU]).in_uuids(Holding("team", "w", "main", *each) for each in held)

    assert [each.id for each in holdings] == ["GPU-a", "GPU-b", "nic0"]
