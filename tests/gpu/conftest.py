"""These tests need an idle NVIDIA GPU with MPS, most of whose memory they take: `make test-gpu`."""

import math
import sys
from pathlib import Path

import pytest

from freeride_api.states import DeviceState
from freeride_cli.local.child import held
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import Node
from freeride_sidecar.model import Harvest, Task
from tests.waiting import until

PROGRAMS = Path(__file__).with_name("programs")


class Rig:
    def __init__(self, node, folder):
        self.node, self.folder, self.trainer = node, folder, None
        self.device = node.machine.backend.devices()[0]

    def snapshot(self):
        return self.node.sidecar.snapshot()[0]

    def train(self, compute_seconds=0.04):
        self.start_trainer("trainer.py", compute_seconds, 0.04)
        self.await_ready()

    def start_trainer(self, program, *arguments):
        command = [sys.executable, PROGRAMS / program, self.folder, *map(str, arguments)]
        self.trainer = self.node.start_trainer(command, self.node.machine.device_environment(self.device.id))

    def await_ready(self):
        until(lambda: self.snapshot().state is DeviceState.READY, "the trainer")

    def trainer_does(self, statements):
        (self.folder / "next").write_text(statements)
        (self.folder / "next").rename(self.folder / "do")
        until(lambda: not (self.folder / "do").exists() or self.trainer.status is not None)
        assert self.trainer.status is None

    def side(self, command, quota_bytes=4 << 30, thread_percent=100, gated=True, variables=(), **settings):
        machine = self.node.machine
        environment = machine.device_environment(self.device.id) | (
            machine.gate_environment() if gated else {}
        )
        environment |= machine.quota_environment(quota_bytes, thread_percent) | dict(variables)
        command = [sys.executable, "-c", command] if isinstance(command, str) else command
        output = self.folder / f"side-{len(list(self.folder.glob('side-*')))}"
        with output.open("wb") as file:
            owner, child = self.node.prepare(held(command), environment, file)
        self.node.admit(Task(owner, owner, self.device.id, quota_bytes, **settings))
        return owner, child, output


@pytest.fixture
def harvest():
    return Harvest(max_slowdown=math.inf)


@pytest.fixture
def rig(tmp_path, harvest):
    with open_machine("nvidia") as machine, Node(machine, harvest) as node:
        yield Rig(node, tmp_path)
