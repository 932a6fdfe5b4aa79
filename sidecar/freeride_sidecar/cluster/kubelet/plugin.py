"""Serves resources to the kubelet as device plugins, and registers them again whenever it forgets them."""

import logging
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from freeride_sidecar.cluster.kubelet import wire
from freeride_sidecar.cluster.kubelet.wire import Allocation

logger = logging.getLogger(__name__)

# More than a device has slots, so that containers that are being refused hold up no other.
_THREADS = 20


class Refusal(Exception):
    """A container may not have what it asks for. The message reaches the pod's events."""


def merged(*allocations: Allocation) -> Allocation:
    """All of them; where they set the same variable or mount point, the last one's."""
    whole = Allocation()
    for each in allocations:
        whole.MergeFrom(each)
    mounts = {mount.container_path: mount for each in allocations for mount in each.mounts}
    whole.ClearField("mounts")
    whole.mounts.extend(mounts.values())
    return whole


def ask_allocation(plugin_socket: Path, device_id: str) -> Allocation:
    """What another device plugin would give a container with this device. Raises KubeletError."""
    request = wire.AllocateRequest(containers=[{"ids": [device_id]}])
    reply = wire.call(plugin_socket, "/v1beta1.DevicePlugin/Allocate", request, wire.AllocateResponse)
    if not reply.containers:
        raise wire.KubeletError(f"{plugin_socket.name} gave nothing for {device_id}")
    return reply.containers[0]


@dataclass(frozen=True)
class Resource:
    """An extended resource, and what a container that asks for it gets."""

    name: str
    ids: tuple[str, ...]
    # What a container with these IDs gets: the kubelet does not say which pod it is asking for.
    # A Refusal makes the kubelet reject the pod.
    allocate: Callable[[Sequence[str]], Allocation]
    # Called with a container's IDs before it starts. Any exception keeps it from starting.
    check: Callable[[Sequence[str]], None] | None = None


class DevicePlugin:
    """The gRPC server of one `Resource`."""

    def __init__(self, resource: Resource, socket_name: str = "") -> None:
        self.name = resource.name
        self._socket_name = socket_name or f"{self.name.replace('/', '_')}.sock"
        self._resource = resource
        self._options = wire.Options(pre_start_required=resource.check is not None)
        self._socket: Path | None = None
        self._inode = 0
        self._server: grpc.Server | None = None
        self._watched = threading.Event()

    @property
    def registered(self) -> bool:
        """A restarting kubelet drops its watch and removes every plugin's socket."""
        if self._socket is None or not self._watched.is_set():
            return False
        try:
            if self._socket.stat().st_ino != self._inode:
                # In an upgrade two pods may offer a resource. The kubelet uses the later one, and if that
                # is killed offers none of it, while our watch stays open.
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.settimeout(1)
                    probe.connect(str(self._socket))
        except OSError:
            return False
        return True

    def register(self, directory: Path) -> None:
        """Unless it is registered already. Raises KubeletError while the kubelet is away."""
        if self.registered:
            return
        self.close()
        self._socket = directory / self._socket_name
        self._socket.unlink(missing_ok=True)
        self._watched = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(_THREADS, "plugin"), handlers=[self._handlers()])
        self._server.add_insecure_port(f"unix://{self._socket}")
        self._server.start()
        with suppress(FileNotFoundError):  # a starting kubelet has removed it already
            self._inode = self._socket.stat().st_ino
        request = wire.RegisterRequest(
            version="v1beta1", endpoint=self._socket.name, resource_name=self.name, options=self._options
        )
        wire.call(directory / "kubelet.sock", "/v1beta1.Registration/Register", request, wire.Empty)
        if not self._watched.wait(5):
            raise wire.KubeletError(f"the kubelet accepted {self.name} but did not ask for its devices")
        logger.info("registered with the kubelet", extra={"resource": self.name})

    def close(self) -> None:
        if self._server:
            self._server.stop(grace=None).wait()
            self._server = None

    def _handlers(self) -> "grpc.GenericRpcHandler":
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "GetDevicePluginOptions": unary(lambda *_: self._options, wire.Empty.FromString, wire.serialize),
            "ListAndWatch": stream(self._list_and_watch, wire.Empty.FromString, wire.serialize),
            "Allocate": unary(self._allocate, wire.AllocateRequest.FromString, wire.serialize),
            "PreStartContainer": unary(self._pre_start, wire.DeviceIds.FromString, wire.serialize),
        }
        return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)

    def _list_and_watch(self, _request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        watched, closed = self._watched, threading.Event()
        if not context.add_callback(closed.set):
            return
        watched.set()
        try:
            # Always healthy: a trainer must not be turned away because harvesting is in trouble.
            yield wire.DeviceList(devices=[{"id": name, "health": "Healthy"} for name in self._resource.ids])
            closed.wait()
        finally:
            watched.clear()

    def _allocate(self, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            given = [self._resource.allocate(tuple(each.ids)) for each in request.containers]
        except Refusal as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"{self.name} refused: {error}")
        return wire.AllocateResponse(containers=given)

    def _pre_start(self, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            if self._resource.check:
                self._resource.check(tuple(request.ids))
        except Exception as error:
            reason = str(error) if isinstance(error, Refusal) else f"the pod could not be checked: {error}"
            logger.warning("refused a container", extra={"resource": self.name, "reason": reason})
            context.abort(grpc.StatusCode.PERMISSION_DENIED, f"{self.name} refused: {reason}")
        return wire.Empty()


def registration_problem(plugins: Iterable[DevicePlugin]) -> str:
    waiting = [plugin.name for plugin in plugins if not plugin.registered]
    return f"not yet registered with the kubelet: {', '.join(waiting)}" if waiting else ""
