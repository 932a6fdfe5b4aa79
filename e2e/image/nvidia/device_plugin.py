"""A stand-in for NVIDIA's device plugin: it advertises nvidia.com/gpu and sets NVIDIA_VISIBLE_DEVICES."""

import contextlib
import time
from pathlib import Path

import pynvml

from freeride_sidecar.cluster.kubelet import wire
from freeride_sidecar.cluster.kubelet.plugin import Allocation, DevicePlugin, Resource


class NvidiaPlugin(DevicePlugin):
    def _allocate(self, request, _context):
        variables = [
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": ",".join(each.ids)} for each in request.containers
        ]
        return wire.AllocateResponse(containers=[{"environment": [variable]} for variable in variables])


gpus = tuple(map(pynvml.nvmlDeviceGetUUID, range(pynvml.nvmlDeviceGetCount())))
plugin = NvidiaPlugin(Resource("nvidia.com/gpu", gpus, Allocation()))
while True:
    if not plugin.registered:
        with contextlib.suppress(wire.KubeletError):
            plugin.register(Path("/host/plugins"))
    time.sleep(1)
