"""Says why the trainers of this node that send no signal do not."""

from collections.abc import Mapping, Sequence
from functools import partial

from freeride_api.node import NodeStatus
from freeride_api.states import DeviceState
from freeride_sidecar.cluster import cgroups
from freeride_sidecar.cluster.trainers import Hold
from freeride_sidecar.host.silence import Silence
from freeride_sidecar.model import DeviceSnapshot, Trainer


class SilentTrainers:
    """Looks at the container that holds each silent device, and at no other of its pod."""

    def __init__(self) -> None:
        self._by_container: dict[str, Silence] = {}
        self._causes: Mapping[tuple[str | None, str], str] = {}  # by owner and device

    def look(
        self, devices: Sequence[DeviceSnapshot], trainers: Sequence[Trainer], holds: Mapping[str, Hold]
    ) -> None:
        silent = {(each.owner, each.id) for each in devices if each.state is DeviceState.NO_SIGNALS}
        held = [
            (trainer, device, holds[device].container_id)
            for trainer in trainers
            for device in trainer.devices
            if (trainer.owner, device) in silent and device in holds
        ]
        self._by_container = {
            each: self._by_container.get(each) or Silence(partial(cgroups.is_in_container, each))
            for _, _, each in held
        }
        self._causes = {
            (trainer.owner, device): self._by_container[container].cause(trainer.harvest.waits)
            for trainer, device, container in held
        }

    def describe(self, node: NodeStatus) -> NodeStatus:
        return node.but(
            devices=tuple(
                each.but(silence=self._causes.get((each.owner, each.id), ""))
                if each.state is DeviceState.NO_SIGNALS
                else each
                for each in node.devices
            )
        )
