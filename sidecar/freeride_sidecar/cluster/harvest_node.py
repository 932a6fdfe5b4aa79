"""Writes this node's HarvestNode."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from freeride_api import kinds, names
from freeride_api.client import Api, ApiError
from freeride_api.node import DeviceReport, NodeStatus, added
from freeride_api.states import DeviceState
from freeride_sidecar.model import DeviceSnapshot

_FIGURES_SECONDS = 3
_EXISTENCE_SECONDS = 30
_TOTALS = (
    "training_seconds",
    "bubble_seconds",
    "harvested_seconds",
    "wake_up_delay_seconds",
    "recalls",
    "recall_seconds",
)
_SPLIT_TOTALS = ("unharvested_seconds", "overhead_seconds")


def with_devices(node: NodeStatus, devices: Sequence[DeviceSnapshot]) -> NodeStatus:
    plain = _rounded([asdict(replace(device, resume_latencies_seconds=())) for device in devices])
    return node.but(
        devices=tuple(map(DeviceReport.model_validate, plain)),
        device_count=len(devices),
        ready_devices=sum(device.state is DeviceState.READY for device in devices),
        side_tasks=sum(not task.ended for device in devices for task in device.tasks),
    )


def _rounded(value: Any) -> Any:
    """With every float in it rounded, and 0 for those that JSON has no number for."""
    text = json.dumps(value)
    return json.loads(text, parse_float=lambda each: round(float(each), 5), parse_constant=lambda _: 0.0)


def with_earlier_totals(status: NodeStatus, earlier: NodeStatus) -> NodeStatus:
    """Adds what an earlier sidecar had counted for the same trainers and side pods."""
    before = {(device.id, device.owner): device for device in earlier.devices}
    harvested = {task.owner: task.harvested_seconds for device in earlier.devices for task in device.tasks}

    def add(device: DeviceReport) -> DeviceReport:
        old = before.get((device.id, device.owner))
        if old is None or device.owner is None:
            return device
        return device.but(
            iterations=old.iterations + device.iterations,
            tasks=tuple(
                task.but(harvested_seconds=_rounded(harvested.get(task.owner, 0) + task.harvested_seconds))
                for task in device.tasks
            ),
            **{total: _rounded(getattr(old, total) + getattr(device, total)) for total in _TOTALS},
            **{
                total: _rounded(added(getattr(each, total) for each in (old, device)))
                for total in _SPLIT_TOTALS
            },
        )

    return status.but(devices=tuple(map(add, status.devices)))


def _milestones(status: NodeStatus) -> object:
    """What the operator or a user acts on, and so must not wait for the next round of figures."""
    devices = [(d.state, d.owner, d.problem, d.visible_devices, d.runtime_class) for d in status.devices]
    tasks = [(t.owner, t.steps > 0, t.eviction, t.ended) for device in status.devices for t in device.tasks]
    return status.mps, status.problems, devices, tasks


class HarvestNodeWriter:
    """Creates the HarvestNode, and writes its status when that is due."""

    def __init__(self, api: Api, node: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._api, self._node, self._clock = api, node, clock
        self._path = kinds.HARVEST_NODES.path(name=node)
        self._earlier: NodeStatus | None = None
        self._written: NodeStatus | None = None
        self._contact_at = -math.inf

    def report(self, status: NodeStatus) -> None:
        """Writes it if it is due. Call it often."""
        self._earlier = self._earlier or self._read()
        status = with_earlier_totals(status, self._earlier)
        if not self._is_due(status):
            return
        stamped = status.but(updated_at=datetime.now(UTC)).to_json()
        try:
            self._api.overwrite_status(kinds.HARVEST_NODES, self._node, stamped)
        except ApiError as error:
            if error.status != 404:
                raise
            self._create()
            self._api.overwrite_status(kinds.HARVEST_NODES, self._node, stamped)
        self._written, self._contact_at = status, self._clock()

    def _read(self) -> NodeStatus:
        with suppress(ValidationError):
            return NodeStatus.model_validate((self._api.find(self._path) or {}).get("status", {}))
        return NodeStatus()

    def _is_due(self, status: NodeStatus) -> bool:
        if self._written is None or _milestones(status) != _milestones(self._written):
            return True
        waited_seconds = self._clock() - self._contact_at
        if status != self._written:
            return waited_seconds >= _FIGURES_SECONDS
        if waited_seconds >= _EXISTENCE_SECONDS:
            if self._api.find(self._path) is None:
                return True
            self._contact_at = self._clock()
        return False

    def _create(self) -> None:
        uid = self._api.read(kinds.NODES.path(name=self._node))["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": uid}
        metadata = {"name": self._node, "ownerReferences": [owner]}
        body = {"apiVersion": names.API_VERSION, "kind": names.NODE_KIND, "metadata": metadata}
        self._api.create(kinds.HARVEST_NODES, body)
