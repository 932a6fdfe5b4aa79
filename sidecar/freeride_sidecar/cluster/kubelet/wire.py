"""The parts of the kubelet's protocols that we speak, and channels to its sockets.

The messages are declared here, not generated, so the package builds without protoc and works with any
protobuf runtime. Field numbers are those of `deviceplugin/v1beta1` and `podresources/v1`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is (number, type); a type in brackets is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Empty": {},
    "Options": {"pre_start_required": (1, "bool")},
    "RegisterRequest": {
        "version": (1, "string"),
        "endpoint": (2, "string"),
        "resource_name": (3, "string"),
        "options": (4, "Options"),
    },
    "Device": {"id": (1, "string"), "health": (2, "string")},
    "DeviceList": {"devices": (1, "[Device]")},
    "DeviceIds": {"ids": (1, "[string]")},
    "AllocateRequest": {"containers": (1, "[DeviceIds]")},
    "Variable": {"name": (1, "string"), "value": (2, "string")},  # on the wire, a map is a list of these
    "Mount": {"container_path": (1, "string"), "host_path": (2, "string"), "read_only": (3, "bool")},
    "DeviceFile": {"container_path": (1, "string"), "host_path": (2, "string"), "permissions": (3, "string")},
    "CdiDevice": {"name": (1, "string")},
    "Allocation": {
        "environment": (1, "[Variable]"),
        "mounts": (2, "[Mount]"),
        "device_files": (3, "[DeviceFile]"),
        "annotations": (4, "[Variable]"),
        "cdi_devices": (5, "[CdiDevice]"),
    },
    "AllocateResponse": {"containers": (1, "[Allocation]")},
    "HeldDevices": {"resource_name": (1, "string"), "ids": (2, "[string]")},
    "ClaimedDevice": {
        "cdi_devices": (1, "[CdiDevice]"),
        "driver": (2, "string"),
        "pool": (3, "string"),
        "name": (4, "string"),
    },
    "Claim": {"devices": (4, "[ClaimedDevice]")},
    "ContainerResources": {"name": (1, "string"), "devices": (2, "[HeldDevices]"), "claims": (5, "[Claim]")},
    "PodResources": {
        "name": (1, "string"),
        "namespace": (2, "string"),
        "containers": (3, "[ContainerResources]"),
    },
    "PodResourcesList": {"pods": (1, "[PodResources]")},
    "AllocatableResources": {"devices": (1, "[HeldDevices]")},
}

# A large node's PodResources reply passes gRPC's default of 4 MiB.
_MAX_REPLY_BYTES = 64 << 20


def declare(messages: Mapping[str, Mapping[str, tuple[int, str]]]) -> dict[str, Any]:
    """The classes of these messages, by name."""
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": field.TYPE_STRING, "bool": field.TYPE_BOOL}
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", package="kubelet", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.strip("[]")
            message.field.add(
                name=name,
                number=number,
                label=field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED,
                type=scalars.get(kind, field.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".kubelet.{kind}",
            )
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"kubelet.{name}"] for name in messages}


_CLASSES = declare(_MESSAGES)
Empty = _CLASSES["Empty"]
Options = _CLASSES["Options"]
RegisterRequest = _CLASSES["RegisterRequest"]
DeviceList = _CLASSES["DeviceList"]
DeviceIds = _CLASSES["DeviceIds"]
AllocateRequest = _CLASSES["AllocateRequest"]
Allocation = _CLASSES["Allocation"]
AllocateResponse = _CLASSES["AllocateResponse"]
PodResourcesList = _CLASSES["PodResourcesList"]
AllocatableResources = _CLASSES["AllocatableResources"]


class KubeletError(Exception):
    """The kubelet did not answer, or refused."""


def serialize(message: Any) -> bytes:
    return bytes(message.SerializeToString())


def call(socket: Path, method: str, request: Any, reply_type: Any, timeout_seconds: float = 5) -> Any:
    """One call on a channel of its own, so that a restarted kubelet meets no reconnection back-off."""
    options = [
        # gRPC would send the socket's path as the authority, which strict servers refuse.
        ("grpc.default_authority", "localhost"),
        ("grpc.max_receive_message_length", _MAX_REPLY_BYTES),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    with grpc.insecure_channel(f"unix://{socket}", options) as channel:
        try:
            return channel.unary_unary(method, serialize, reply_type.FromString)(
                request, timeout=timeout_seconds
            )
        except grpc.RpcError as error:
            raise KubeletError(f"{method} on {socket} failed: {error.details()}") from error
