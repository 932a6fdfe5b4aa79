"""Turns the names that device plugins and DRA have for this node's GPUs into their UUIDs."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from freeride_api.client import Api, ApiError
from freeride_sidecar.cluster.kubelet.pod_resources import Holding
from freeride_sidecar.model import Device

DRA_DRIVER = "gpu.nvidia.com"
_SLICES = "/apis/resource.k8s.io/v1/resourceslices"
_SLICES_SECONDS = 15
_SHARE_MARKS = ("::", "/vgpu")  # NVIDIA's device plugin's, and GKE's


def is_share(name: str) -> bool:
    """Whether it names one of the several pods' turns on a time-sliced GPU."""
    return any(mark in name for mark in _SHARE_MARKS)


class GpuNames:
    """The UUID of each of this node's GPUs, by every name that it goes by."""

    def __init__(self, api: Api, node: str, devices: Sequence[Device]) -> None:
        self._api, self._node = api, node
        # GKE's plugin names a GPU after its device file.
        self._aliases = {f"nvidia{each.minor}": each.id for each in devices if each.minor is not None}
        self._by_dra: Mapping[str, str] = {}
        self._read_at = -math.inf

    def uuid(self, name: str) -> str:
        """A name that is not known stays as it is."""
        return self._aliases.get(name) or self._by_dra.get(name, name)

    def shared_gpu(self, name: str) -> str | None:
        """The UUID of the GPU that this names a share of."""
        return next((self.uuid(name.partition(mark)[0]) for mark in _SHARE_MARKS if mark in name), None)

    def in_uuids(self, holdings: Iterable[Holding]) -> list[Holding]:
        """Raises ApiError rather than leave a claimed GPU unknown."""
        holdings = list(holdings)
        if any(each.resource == DRA_DRIVER and each.id not in self._by_dra for each in holdings):
            self._read_dra()
        return [replace(each, id=self.uuid(each.id)) for each in holdings]

    def offered_by_dra(self) -> frozenset[str]:
        """The UUIDs that NVIDIA's DRA driver has lately published for this node. Raises ApiError."""
        if time.monotonic() > self._read_at + _SLICES_SECONDS:
            self._read_dra()
        return frozenset(self._by_dra.values())

    def _read_dra(self) -> None:
        selector = {"fieldSelector": f"spec.nodeName={self._node},spec.driver={DRA_DRIVER}"}
        try:
            specs = [each["spec"] for each in self._api.read(_SLICES, selector)["items"] or ()]
        except ApiError as error:
            if error.status != 404:  # Kubernetes before 1.34
                raise
            specs = []
        self._by_dra = {
            f"{spec['pool']['name']}/{device['name']}": uuid
            for spec in sorted(specs, key=lambda each: each["pool"]["generation"])
            for device in spec.get("devices") or ()
            if (uuid := device.get("attributes", {}).get("uuid", {}).get("string"))
        }
        self._read_at = time.monotonic()
