"""Our end of the kubelet's protocols over real sockets, for what a real kubelet cannot be made to do."""

import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from freeride_api.names import Backend
from freeride_sidecar.cluster.kubelet import wire
from freeride_sidecar.cluster.kubelet.plugin import DevicePlugin, Refusal, Resource
from freeride_sidecar.cluster.kubelet.pod_resources import Holding, kubelet_root, list_holdings, list_offers
from freeride_sidecar.cluster.service import Service
from freeride_sidecar.cluster.settings import Settings
from tests.sidecar.cluster.sockets import serving
from tests.waiting import until

LINK = Resource("freeride.dev/link", ("0",), lambda _: wire.Allocation())


def holdings_given(directory, pods):
    reply = wire.serialize(wire.PodResourcesList(pods=pods))
    with serving(directory / "kubelet.sock", "v1.PodResourcesLister", "List", lambda _: reply) as path:
        return len(reply), list_holdings(path)


def listed(name, *ids):
    devices = [{"resource_name": "nvidia.com/gpu", "ids": ids}]
    return {"name": name, "namespace": "team", "containers": [{"name": "main", "devices": devices}]}


def test_a_pod_resources_reply_of_5_mib_works(directory):
    size, holdings = holdings_given(directory, [listed(f"pod-{n}", "x" * 1024 * 1024) for n in range(5)])
    assert size > 5 << 20
    assert len(holdings) == 5


def test_pods_listed_under_one_name_hold_nothing(directory):
    _, holdings = holdings_given(directory, [listed("w-0", "a"), listed("w-0", "b"), listed("w-1", "c")])
    assert holdings == (Holding("team", "w-1", "main", "nvidia.com/gpu", "c"),)


def test_each_device_of_a_claim_has_only_its_own_cdi_names(directory):
    def device(name, *cdi):
        cdi_devices = [{"name": f"k8s.gpu.nvidia.com/claim=uid-{each}"} for each in cdi]
        return {"driver": "gpu.nvidia.com", "pool": "node1", "name": name, "cdi_devices": cdi_devices}

    claim = {"devices": [device("gpu-1", "gpu-1"), device("gpu-11", "gpu-1", "gpu-11")]}
    pod = {"name": "w", "namespace": "team", "containers": [{"name": "main", "claims": [claim]}]}

    assert [(each.id, each.cdi_devices) for each in holdings_given(directory, [pod])[1]] == [
        ("node1/gpu-1", ("k8s.gpu.nvidia.com/claim=uid-gpu-1",)),
        ("node1/gpu-11", ("k8s.gpu.nvidia.com/claim=uid-gpu-11",)),
    ]


def recorded(directory, method):
    """Serves what kubelet 1.34 answered on a test node, whose trainer had claimed two GPUs by DRA."""
    reply = (Path(__file__).with_name("recorded") / f"{method}.bin").read_bytes()
    return serving(directory / "kubelet.sock", "v1.PodResourcesLister", method, lambda _: reply)


def test_a_real_kubelets_holdings_are_read(directory):
    claim, gpu = (
        "k8s.gpu.nvidia.com/claim=a86ea8b8-c8ab-4ef1-82ea-942d3ed47e73",
        "GPU-8dcfeea5-96b7-5394-998d-2fea30cf75ff",
    )
    with recorded(directory, "List") as path:
        holdings = list_holdings(path)
    assert {(each.namespace, each.container) for each in holdings} == {("e2e-8afd58", "main")}
    assert [(each.pod, each.resource, each.id, each.cdi_devices) for each in holdings] == [
        ("job-0-460140", "freeride.dev/link", "101", ()),
        ("job-0-460140", "gpu.nvidia.com", "node1/gpu-1", (f"{claim}-gpu-1",)),
        ("job-0-460140", "gpu.nvidia.com", "node1/gpu-3", (f"{claim}-gpu-3",)),
        ("job-1-6f69f3", "freeride.dev/gpu-1", f"{gpu}/2", ()),
        ("job-0-705afd", "freeride.dev/gpu-1", f"{gpu}/0", ()),
    ]


def test_a_real_kubelets_offers_are_read(directory):
    with recorded(directory, "GetAllocatableResources") as path:
        offers = list_offers(path)
    slots = sorted(slot for resource, slot in offers if resource == "freeride.dev/gpu-3")
    assert slots == [f"GPU-4544e213-a2f9-53e2-a9cc-c29e84632e91/{slot}" for slot in range(4)]


def test_the_kubelets_root_is_read_from_its_listening_socket(directory):
    # It listens under a random name, and then renames the socket.
    (directory / "unix").write_text(
        "00: 02 00 01 01 7 /run/a.sock\n00: 02 00 01 01 8 /k0s/pod-resources/31\n"
    )
    assert (kubelet_root(directory / "unix"), kubelet_root(directory / "absent")) == ("/k0s", "")


def test_an_absent_kubelet_is_named_in_the_error(directory):
    with pytest.raises(wire.KubeletError, match=r"absent\.sock"):
        list_holdings(directory / "absent.sock")


def test_the_authority_is_localhost_and_not_the_sockets_path(directory):
    def call():
        with suppress(wire.KubeletError):
            wire.call(directory / "kubelet.sock", "/a.B/C", wire.Empty(), wire.Empty, timeout_seconds=60)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(directory / "kubelet.sock"))
        listener.listen()
        caller = threading.Thread(target=call)
        caller.start()
        with listener.accept()[0] as peer:
            peer.sendall(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))  # HTTP/2's empty SETTINGS
            sent = b""
            while b"user-agent" not in sent:
                sent += (chunk := peer.recv(65536))
                assert chunk
    caller.join()
    assert b":authority\x09localhost" in sent


@contextmanager
def registrar(directory):
    """Watches each plugin that registers, as a kubelet would. Gives a queue of their resources."""
    watches, resources = [], queue.Queue()

    def register(message):
        request = wire.RegisterRequest.FromString(message)
        channel = grpc.insecure_channel(f"unix://{directory}/{request.endpoint}")
        watches.append((channel, channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")))
        next(watches[-1][1])
        resources.put(request.resource_name)
        return b""

    with serving(directory / "kubelet.sock", "v1beta1.Registration", "Register", register):
        try:
            yield resources
        finally:
            for channel, _ in watches:
                channel.close()


@contextmanager
def registered(directory, resource):
    plugin = DevicePlugin(resource)
    with registrar(directory):
        try:
            plugin.register(directory)
            yield plugin, next(directory.glob("freeride*.sock"))
        finally:
            plugin.close()


def test_trainers_get_the_link_while_the_devices_cannot_be_read_and_the_node_says_why(directory):
    statuses, stop = queue.Queue(), threading.Event()
    api = SimpleNamespace(
        find=lambda _: None, overwrite_status=lambda kind, name, status: statuses.put(status)
    )
    paths = {"kubelet_dir": directory, "default_plugin_dir": directory, "cgroup_root": directory}
    service = Service(Settings("node1", Backend.CPU, cpu_cores=(9999,), port=0, **paths), api, stop)
    with registrar(directory) as resources, ThreadPoolExecutor() as pool:
        running = pool.submit(service.run)
        try:
            assert resources.get(timeout=60) == "freeride.dev/link"
            until(lambda: "cores [9999] are not available" in statuses.get(timeout=60)["message"])
        finally:
            stop.set()
        running.result()


def test_a_plugin_whose_socket_is_wiped_notices_and_registers_again(directory):
    with registered(directory, LINK) as (plugin, path):
        assert plugin.registered
        path.unlink()
        assert not plugin.registered
        plugin.register(directory)
        assert plugin.registered


def test_a_plugin_leaves_its_resource_to_another_only_while_that_one_lives(directory):
    with registered(directory, LINK) as (plugin, path):
        path.unlink()
        with socket.socket(socket.AF_UNIX) as other:
            other.bind(str(path))
            other.listen()
            assert plugin.registered
        assert path.exists()
        assert not plugin.registered


@pytest.mark.parametrize("error", [Refusal("it was not placed here"), OSError("the API server is away")])
def test_any_error_in_the_check_refuses_that_container_and_not_the_next(directory, error):
    def check(ids):
        if ids == ("bad",):
            raise error

    def pre_start(path, slot):
        wire.call(path, "/v1beta1.DevicePlugin/PreStartContainer", wire.DeviceIds(ids=[slot]), wire.Empty, 60)

    with registered(directory, Resource("freeride.dev/gpu-0", ("bad", "good"), LINK.allocate, check)) as (
        _,
        path,
    ):
        with pytest.raises(wire.KubeletError, match=str(error)):
            pre_start(path, "bad")
        pre_start(path, "good")
