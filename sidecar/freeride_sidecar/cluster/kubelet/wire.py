"""The parts of the kubelet's protocols that we speak, and channels to its sockets.

The messages are declared here, not generated, so the package builds without protoc and works with any
protobuf runtime. Field numbers are those of `deviceplugin/v1beta1` and `podresources/v1`.
"""

from operator import methodcaller
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

# A large node's PodResources reply passes gRPC's default of 4 MiB.
_MAX_REPLY_BYTES = 64 << 20
_SCALARS = {str: Field.TYPE_STRING, bool: Field.TYPE_BOOL}
_POOL = descriptor_pool.DescriptorPool()
serialize = methodcaller("SerializeToString")


def message(name: str, /, **fields: tuple[int, Any]) -> Any:
    """A message's class. A field is (number, type): str, bool, dict of strings, a message, or [repeated]."""
    file = FileDescriptorProto(name=name, syntax="proto3")
    declared = file.message_type.add(name=name)
    for field_name, (number, kind) in fields.items():
        field = declared.field.add(name=field_name, number=number, label=Field.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, kind = Field.LABEL_REPEATED, kind[0]
        if kind in _SCALARS:
            field.type = _SCALARS[kind]
        elif kind is dict:  # protobuf's map is a list of entries
            entry = declared.nested_type.add(name=f"{field_name.title()}Entry", options={"map_entry": True})
            entry.field.add(name="key", number=1, type=Field.TYPE_STRING, label=Field.LABEL_OPTIONAL)
            entry.field.add(name="value", number=2, type=Field.TYPE_STRING, label=Field.LABEL_OPTIONAL)
            field.label, field.type_name = Field.LABEL_REPEATED, entry.name
        else:
            field.type_name = kind.DESCRIPTOR.name
            file.dependency.append(kind.DESCRIPTOR.name)
    _POOL.Add(file)
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


Empty = message("Empty")
Options = message("Options", pre_start_required=(1, bool))
RegisterRequest = message(
    "RegisterRequest", version=(1, str), endpoint=(2, str), resource_name=(3, str), options=(4, Options)
)
Device = message("Device", id=(1, str), health=(2, str))
DeviceList = message("DeviceList", devices=(1, [Device]))
DeviceIds = message("DeviceIds", ids=(1, [str]))
AllocateRequest = message("AllocateRequest", containers=(1, [DeviceIds]))
Mount = message("Mount", container_path=(1, str), host_path=(2, str), read_only=(3, bool))
DeviceFile = message("DeviceFile", container_path=(1, str), host_path=(2, str), permissions=(3, str))
CdiDevice = message("CdiDevice", name=(1, str))
# What a device plugin puts into a container.
Allocation: Any = message(
    "Allocation",
    environment=(1, dict),
    mounts=(2, [Mount]),
    device_files=(3, [DeviceFile]),
    annotations=(4, dict),
    cdi_devices=(5, [CdiDevice]),
)
AllocateResponse = message("AllocateResponse", containers=(1, [Allocation]))

HeldDevices = message("HeldDevices", resource_name=(1, str), ids=(2, [str]))
Claimed = message("Claimed", cdi_devices=(1, [CdiDevice]), driver=(2, str), pool=(3, str), name=(4, str))
Claim = message("Claim", devices=(4, [Claimed]))
Container = message("Container", name=(1, str), devices=(2, [HeldDevices]), claims=(5, [Claim]))
Pod = message("Pod", name=(1, str), namespace=(2, str), containers=(3, [Container]))
PodResourcesList = message("PodResourcesList", pods=(1, [Pod]))
AllocatableResources = message("AllocatableResources", devices=(1, [HeldDevices]))


class KubeletError(Exception):
    """The kubelet did not answer, or refused."""


def call(socket: Path, method: str, request: Any, reply_type: Any, timeout_seconds: float = 5) -> Any:
    """One call on a channel of its own, so that a restarted kubelet meets no reconnection back-off."""
    options = [
        # gRPC would send the socket's path as the authority, which strict servers refuse.
        ("grpc.default_authority", "localhost"),
        ("grpc.max_receive_message_length", _MAX_REPLY_BYTES),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    with grpc.insecure_channel(f"unix://{socket}", options) as channel:
        ask = channel.unary_unary(method, serialize, reply_type.FromString)
        try:
            return ask(request, timeout=timeout_seconds)
        except grpc.RpcError as error:
            raise KubeletError(f"{method} on {socket} failed: {error.details()}") from error
