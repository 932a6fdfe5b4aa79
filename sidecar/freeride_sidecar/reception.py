"""Gives each new client its place, going by who the kernel says it is and never by what it claims."""

import math
import os
from collections.abc import Sequence
from typing import Any

from freeride import wire
from freeride.wire import WireError
from freeride_sidecar.harvester import Harvester
from freeride_sidecar.server import Link
from freeride_sidecar.signal_page import SignalPage
from freeride_sidecar.snapshot import Eviction, EvictionReason, Gate
from freeride_sidecar.tenancy import Rank

MAX_RANKS = 32
_GATES = {wire.STEP_GATE: Gate.STEP, wire.LAUNCH_GATE: Gate.LAUNCH}


class Reception:
    def __init__(self, harvesters: Sequence[Harvester], on_gpus: bool) -> None:
        self._harvesters = harvesters
        self._on_gpus = on_gpus
        self._excluding: dict[Link, list[Harvester]] = {}

    def trains(self, owner: str) -> bool:
        return bool(self._devices_of(owner))

    def end_flood(self, owner: str, flood: str, now_ns: int) -> None:
        """Refusals cost the fast loop time too, so a side task is not left to try again."""
        for harvester in self._harvesters:
            if owner in harvester.riders:
                harvester.expel(
                    owner, Eviction(EvictionReason.FLOODING, f"it sent the sidecar {flood}"), now_ns
                )

    def greet(self, link: Link, hello: dict[str, Any], descriptors: Sequence[int], now_ns: int) -> None:
        try:
            self._greet(link, hello, descriptors, now_ns)
        except WireError as error:
            for harvester in self._devices_of(link.owner):  # a hook only tries again, so status has to tell
                harvester.tenancy.refusal = str(error)
            raise

    def _greet(self, link: Link, hello: dict[str, Any], descriptors: Sequence[int], now_ns: int) -> None:
        version, role = hello.get("version"), hello.get("role")
        if type(version) is not int or not 1 <= version <= wire.VERSION:
            raise WireError(
                f"this sidecar speaks wire versions up to {wire.VERSION}; upgrade FreeRide's chart"
            )
        if role == wire.TRAINER:
            self._greet_trainer(link, hello, descriptors, now_ns)
        elif role == wire.EXCLUSIVE:
            self._greet_exclusive(link, hello, now_ns)
        elif isinstance(role, str) and role in _GATES:
            self._greet_gate(link, _GATES[role], now_ns)
        else:
            raise WireError("unknown role")

    def answer_exclusions(self) -> None:
        for link, harvesters in list(self._excluding.items()):
            if all(harvester.emptied for harvester in harvesters):
                del self._excluding[link]
                link.answer()

    def _greet_trainer(
        self, link: Link, hello: dict[str, Any], descriptors: Sequence[int], now_ns: int
    ) -> None:
        problem, stages = hello.get("problem"), hello.get("stages", [])
        if isinstance(problem, str):
            for harvester in self._held_by(link):
                harvester.problems[link] = "".join(filter(str.isprintable, problem[:500]))
                self._leave_on_close(link, harvester)
        else:
            harvester = self._device_of(link, hello)
            if not isinstance(stages, list) or not all(type(s) is int and 0 <= s < 1 << 20 for s in stages):
                raise WireError("stages must be a list of stage numbers")
            if not descriptors:
                raise WireError("a trainer must send its signal page")
            if len(harvester.ranks) >= MAX_RANKS:
                raise WireError(f"a device may have at most {MAX_RANKS} ranks")
            rank = Rank(
                link.pid, tuple(stages[:64]), SignalPage(descriptors[0]), hello.get("gpu") is not None
            )
            self._leave_on_close(link, harvester)
            harvester.join(link, rank, now_ns)
        link.answer()

    def _greet_exclusive(self, link: Link, hello: dict[str, Any], now_ns: int) -> None:
        timeout = hello.get("timeout_seconds")
        if not isinstance(timeout, int | float) or not 0 <= timeout < math.inf:
            raise WireError("timeout_seconds must be a number of seconds")
        held = self._held_by(link)
        known = [each for each in held if any(rank.pid == link.pid for rank in each.ranks.values())]
        self._excluding[link] = known = known or held
        link.on_close.append(lambda _: self._forget_exclusion(link))
        for harvester in known:
            self._leave_on_close(link, harvester)
            # Half of the time is for a checkpoint, and the rest for the memory to come back.
            harvester.exclude(link, now_ns + int(min(timeout, 3600) * 0.5e9), now_ns)
        self.answer_exclusions()

    def _greet_gate(self, link: Link, gate: Gate, now_ns: int) -> None:
        harvester = next((each for each in self._harvesters if link.owner in each.riders), None)
        if harvester is None:
            raise WireError("this process belongs to no side task of this node")
        suspension = harvester.riders[link.owner].suspension
        descriptors = suspension.gates.connect(link, gate, link.pid)
        link.on_close.append(lambda _: suspension.disconnect(link))
        suspension.classify()
        link.answer(descriptors=descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        harvester.act(now_ns)

    def _forget_exclusion(self, link: Link) -> None:
        self._excluding.pop(link, None)

    def _leave_on_close(self, link: Link, harvester: Harvester) -> None:
        link.on_close.append(lambda now_ns: harvester.leave(link, now_ns))

    def _devices_of(self, owner: str) -> list[Harvester]:
        return [each for each in self._harvesters if each.trainer and each.trainer.owner == owner]

    def _held_by(self, link: Link) -> list[Harvester]:
        held = self._devices_of(link.owner)
        if not held:
            raise WireError("this process belongs to no trainer of this node")
        return held

    def _device_of(self, link: Link, hello: dict[str, Any]) -> Harvester:
        held, local_rank = self._held_by(link), hello.get("local_rank", 0)
        if self._on_gpus and hello.get("gpu") is not None:
            held = [each for each in held if each.device.id == hello["gpu"]]
            if not held:
                raise WireError("that GPU is not one of this trainer's")
        if type(local_rank) is not int:
            raise WireError("local_rank must be a whole number")
        return held[local_rank % len(held)]
