"""Gives each new client its place, going by who the kernel says it is and never by what it claims."""

import math
import os
from collections.abc import Sequence
from typing import Any

from freeride import wire
from freeride.wire import WireError
from freeride_api.states import Gate, Waits
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.harvest.recalls import Question
from freeride_sidecar.harvest.training import Rank
from freeride_sidecar.ipc.server import Connection
from freeride_sidecar.ipc.signal_page import SignalPage
from freeride_sidecar.scheduling import evictions

MAX_RANKS = 32
_GATES = {wire.STEP_GATE: Gate.STEP, wire.LAUNCH_GATE: Gate.LAUNCH}


class Clients:
    """Answers the first message of each hook, observer, gate and `freeride.exclusive()` call."""

    def __init__(self, harvesters: Sequence[Harvester], on_gpus: bool) -> None:
        self._harvesters = harvesters
        self._on_gpus = on_gpus
        self._excluding: dict[Connection, list[Harvester]] = {}

    def trains(self, owner: str) -> bool:
        return bool(self._devices_of(owner))

    def end_flood(self, owner: str, flood: str, now_ns: int) -> None:
        for harvester in self._harvesters:
            if owner in harvester.tasks:
                harvester.evict(owner, evictions.for_flood(flood), now_ns)

    def greet(
        self, client: Connection, hello: dict[str, Any], descriptors: Sequence[int], now_ns: int
    ) -> None:
        try:
            self._greet(client, hello, descriptors, now_ns)
        except WireError as error:
            for harvester in self._devices_of(client.owner):  # a hook only tries again, so status has to tell
                harvester.training.refusal = str(error)
            raise

    def _greet(
        self, client: Connection, hello: dict[str, Any], descriptors: Sequence[int], now_ns: int
    ) -> None:
        version, role = hello.get("version"), hello.get("role")
        if type(version) is not int or not 1 <= version <= wire.VERSION:
            raise WireError(
                f"this sidecar speaks wire versions up to {wire.VERSION}; upgrade FreeRide's chart"
            )
        if role == wire.TRAINER:
            self._greet_trainer(client, hello, descriptors, now_ns)
        elif role == wire.OBSERVER:
            self._greet_observer(client, hello, descriptors, now_ns)
        elif role == wire.EXCLUSIVE:
            self._greet_exclusive(client, hello, now_ns)
        elif role == wire.RECALL:
            self._greet_recall(client, hello, now_ns)
        elif role == wire.MEMORY:
            self._greet_memory(client, hello)
        elif isinstance(role, str) and role in _GATES:
            self._greet_gate(client, _GATES[role], now_ns)
        else:
            raise WireError("unknown role")

    def answer_exclusions(self) -> None:
        for client, harvesters in list(self._excluding.items()):
            if all(harvester.room.emptied for harvester in harvesters):
                del self._excluding[client]
                client.answer()

    def _greet_trainer(
        self, client: Connection, hello: dict[str, Any], descriptors: Sequence[int], now_ns: int
    ) -> None:
        problem, stages = hello.get("problem"), hello.get("stages", [])
        if isinstance(problem, str):
            for harvester in self._held_by(client):
                harvester.training.problems[client] = "".join(filter(str.isprintable, problem[:500]))
                self._leave_on_close(client, harvester)
        else:
            harvester = self._device_of(client, hello)
            if not isinstance(stages, list) or not all(type(s) is int and 0 <= s < 1 << 20 for s in stages):
                raise WireError("stages must be a list of stage numbers")
            page = _signal_page(harvester, descriptors, observer=False)
            rank = Rank(client.pid, tuple(stages[:64]), page, hello.get("gpu") is not None)
            self._leave_on_close(client, harvester)
            harvester.join(client, rank, now_ns)
        client.answer()

    def _greet_observer(
        self, client: Connection, hello: dict[str, Any], descriptors: Sequence[int], now_ns: int
    ) -> None:
        harvester = self._device_of(client, hello)
        if harvester.training.harvest.waits is not Waits.ALL:
            raise WireError("an observer is heard only where harvest.waits is All")
        page = _signal_page(harvester, descriptors, observer=True)
        self._leave_on_close(client, harvester)
        harvester.join(client, Rank(client.pid, (), page, polled=False, observer=True), now_ns)
        client.answer()

    def _greet_exclusive(self, client: Connection, hello: dict[str, Any], now_ns: int) -> None:
        timeout = hello.get("timeout_seconds")
        if not isinstance(timeout, int | float) or not 0 <= timeout < math.inf:
            raise WireError("timeout_seconds must be a number of seconds")
        held = self._held_by(client)
        known = [
            each for each in held if any(rank.pid == client.pid for rank in each.training.ranks.values())
        ]
        self._excluding[client] = known = known or held
        client.on_close.append(lambda _: self._forget_exclusion(client))
        for harvester in known:
            self._leave_on_close(client, harvester)
            # Half of the time is for a checkpoint, and the rest for the memory to come back.
            harvester.exclude(client, now_ns + int(min(timeout, 3600) * 0.5e9), now_ns)
        self.answer_exclusions()

    def _greet_recall(self, client: Connection, hello: dict[str, Any], now_ns: int) -> None:
        harvester = self._device_of(client, hello)
        numbers = [hello.get(name, 0) for name in ("bytes", "failed_ns", "tries")]
        if not all(type(number) is int and number >= 0 for number in numbers):
            raise WireError("bytes, failed_ns and tries must be whole numbers")
        wanted_bytes = numbers[0] if "bytes" in hello else None
        question = Question(
            lambda details: client.answer(details=details), now_ns, wanted_bytes, *numbers[1:]
        )
        client.on_close.append(lambda _: harvester.recalls.forget(client))
        harvester.ask(client, question, now_ns)

    def _greet_memory(self, client: Connection, hello: dict[str, Any]) -> None:
        harvester = self._host_of(client)
        task = harvester.tasks[client.owner]
        descriptors = task.connect_memory(client, client.pid, hello.get("token"), harvester.room.most_bytes)
        client.on_close.append(lambda _: task.parking.pages.disconnect(client))
        client.answer(descriptors=descriptors)

    def _greet_gate(self, client: Connection, gate: Gate, now_ns: int) -> None:
        harvester = self._host_of(client)
        suspension = harvester.tasks[client.owner].suspension
        descriptors = suspension.gates.connect(client, gate, client.pid)
        client.on_close.append(lambda _: suspension.disconnect(client))
        suspension.choose_gate()
        client.answer(descriptors=descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        harvester.act(now_ns)

    def _forget_exclusion(self, client: Connection) -> None:
        self._excluding.pop(client, None)

    def _leave_on_close(self, client: Connection, harvester: Harvester) -> None:
        client.on_close.append(lambda now_ns: harvester.leave(client, now_ns))

    def _host_of(self, client: Connection) -> Harvester:
        harvester = next((each for each in self._harvesters if client.owner in each.tasks), None)
        if harvester is None:
            raise WireError("this process belongs to no side task of this node")
        return harvester

    def _devices_of(self, owner: str) -> list[Harvester]:
        return [each for each in self._harvesters if each.trainer and each.trainer.owner == owner]

    def _held_by(self, client: Connection) -> list[Harvester]:
        held = self._devices_of(client.owner)
        if not held:
            raise WireError("this process belongs to no trainer of this node")
        return held

    def _device_of(self, client: Connection, hello: dict[str, Any]) -> Harvester:
        held, local_rank = self._held_by(client), hello.get("local_rank", 0)
        if self._on_gpus and hello.get("gpu") is not None:
            held = [each for each in held if each.device.id == hello["gpu"]]
            if not held:
                raise WireError("that GPU is not one of this trainer's")
        if type(local_rank) is not int:
            raise WireError("local_rank must be a whole number")
        return held[local_rank % len(held)]


def _signal_page(harvester: Harvester, descriptors: Sequence[int], observer: bool) -> SignalPage:
    if not descriptors:
        raise WireError("a trainer must send its signal page")
    if sum(rank.observer == observer for rank in harvester.training.ranks.values()) >= MAX_RANKS:
        raise WireError(f"a device may have at most {MAX_RANKS} ranks")
    return SignalPage(descriptors[0])
