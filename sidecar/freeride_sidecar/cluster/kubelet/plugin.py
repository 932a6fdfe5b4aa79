"""Serves resources to the kubelet as device plugins, and registers them again whenever it forgets them."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import grpc

from freeride_sidecar.cluster.kubelet import wire

logger = logging.getLogger(__name__)

# More than a device has slots, so that containers that are being refused hold up no other.
_THREADS = 20


class Refusal(Exception):
    """A container may not have what it asks for. The message reaches the pod's events."""


@dataclass(frozen=True)
class Mount:
    """A path of the node, mounted into a container."""

    container_path: str
    host_path: str
    read_only: bool = True


@dataclass(frozen=True)
class DeviceFile:
    """A device file of the node, which a container may use."""

    container_path: str
    host_path: str
    permissions: str = "rw"


@dataclass(frozen=True)
class Allocation:
    """What a device plugin puts into a container."""

    environment: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    cdi_devices: tuple[str, ...] = ()
    device_files: tuple[DeviceFile, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)

    def __or__(self, other: "Allocation") -> "Allocation":
        """Both; where they set the same thing, the other's."""
        mounts = {mount.container_path: mount for mount in (*self.mounts, *other.mounts)}
        return Allocation(
            {**self.environment, **other.environment},
            tuple(mounts.values()),
            self.cdi_devices + other.cdi_devices,
            self.device_files + other.device_files,
            {**self.annotations, **other.annotations},
        )

    def to_wire(self) -> Any:
        return wire.Allocation(
            environment=[{"name": name, "value": value} for name, value in self.environment.items()],
            mounts=[vars(mount) for mount in self.mounts],
            cdi_devices=[{"name": name} for name in self.cdi_devices],
            device_files=[vars(each) for each in self.device_files],
            annotations=[{"name": name, "value": value} for name, value in self.annotations.items()],
        )

    @classmethod
    def from_wire(cls, reply: Any) -> Self:
        return cls(
            {each.name: each.value for each in reply.environment},
            tuple(Mount(each.container_path, each.host_path, each.read_only) for each in reply.mounts),
            tuple(each.name for each in reply.cdi_devices),
            tuple(
                DeviceFile(each.container_path, each.host_path, each.permissions)
                for each in reply.device_files
            ),
            {each.name: each.value for each in reply.annotations},
        )


def ask_allocation(plugin_socket: Path, device_id: str) -> Allocation:
    """What another device plugin would give a container with this device. Raises KubeletError."""
    request = wire.AllocateRequest(containers=[{"ids": [device_id]}])
    reply = wire.call(plugin_socket, "/v1beta1.DevicePlugin/Allocate", request, wire.AllocateResponse)
    if not reply.containers:
        raise wire.KubeletError(f"{plugin_socket.name} gave nothing for {device_id}")
    return Allocation.from_wire(reply.containers[0])


@dataclass(frozen=True)
class Resource:
    """An extended resource, and what a container that asks for it gets."""

    name: str
    ids: tuple[str, ...]
    # The same for every pod, because the kubelet does not say which it is asking for.
    allocation: Allocation
    # Called with a container's IDs before it starts. Any exception keeps it from starting.
    check: Callable[[Sequence[str]], None] | None = None
    # What a container's IDs get besides, as things stand now. A Refusal makes the kubelet reject the pod.
    extras: Callable[[Sequence[str]], Allocation] = lambda _: Allocation()


class DevicePlugin:
    """The gRPC server of one `Resource`."""

    def __init__(self, resource: Resource, socket_name: str = "") -> None:
        self.name = resource.name
        self._socket_name = socket_name or f"{self.name.replace('/', '_')}.sock"
        self._resource = resource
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
        """Raises KubeletError while the kubelet is away."""
        self.stop()
        self._socket = directory / self._socket_name
        self._socket.unlink(missing_ok=True)
        self._watched = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(_THREADS, "plugin"), handlers=[self._handlers()])
        self._server.add_insecure_port(f"unix://{self._socket}")
        self._server.start()
        with suppress(FileNotFoundError):  # a starting kubelet has removed it already
            self._inode = self._socket.stat().st_ino
        request = wire.RegisterRequest(
            version="v1beta1",
            endpoint=self._socket.name,
            resource_name=self.name,
            options=self._options(),
        )
        wire.call(directory / "kubelet.sock", "/v1beta1.Registration/Register", request, wire.Empty)
        if not self._watched.wait(5):
            raise wire.KubeletError(f"the kubelet accepted {self.name} but did not ask for its devices")
        logger.info("registered with the kubelet", extra={"resource": self.name})

    def stop(self) -> None:
        if self._server:
            self._server.stop(grace=None).wait()
            self._server = None

    def _handlers(self) -> "grpc.GenericRpcHandler":
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "GetDevicePluginOptions": unary(
                lambda *_: self._options(), wire.Empty.FromString, wire.serialize
            ),
            "ListAndWatch": stream(self._list_and_watch, wire.Empty.FromString, wire.serialize),
            "Allocate": unary(self._allocate, wire.AllocateRequest.FromString, wire.serialize),
            "PreStartContainer": unary(self._pre_start, wire.DeviceIds.FromString, wire.serialize),
        }
        return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)

    def _options(self) -> Any:
        return wire.Options(pre_start_required=self._resource.check is not None)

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
        resource = self._resource
        try:
            given = [resource.allocation | resource.extras(tuple(each.ids)) for each in request.containers]
        except Refusal as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"{self.name} refused: {error}")
        return wire.AllocateResponse(containers=[each.to_wire() for each in given])

    def _pre_start(self, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            if self._resource.check:
                self._resource.check(tuple(request.ids))
        except Exception as error:
            reason = str(error) if isinstance(error, Refusal) else f"the pod could not be checked: {error}"
            logger.warning("refused a container", extra={"resource": self.name, "reason": reason})
            context.abort(grpc.StatusCode.PERMISSION_DENIED, f"{self.name} refused: {reason}")
        return wire.Empty()
