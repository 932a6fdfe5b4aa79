"""A real sidecar with real child processes."""

import contextlib
import math
import os
import sys
from dataclasses import replace

from freeride_api.states import DeviceState
from freeride_cli.local.child import held
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import Node
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.model import Harvest, Task
from tests.sidecar import programs
from tests.waiting import until

MIB = 1 << 20
# Without the guard, whose rests and rations would make a test depend on this machine's noise.
HARVEST = Harvest(max_slowdown=math.inf, headroom_bytes=128 * MIB)


class UnpinnedCpu(CpuBackend):
    """A side task in the idle class would starve whenever other tests load the machine."""

    def bind(self, device, pids, *, side):
        pass


def numbers(path):
    text = path.read_text() if path.exists() else ""
    return [tuple(map(int, line.split())) for line in text.split("\n")[:-1]]


def share_in_bubbles(times, bubbles):
    times = [time for time in times if time < bubbles[-1][1]]
    return sum(any(opened <= time <= closed for opened, closed in bubbles) for time in times) / len(times)


class Rig:
    def __init__(self, node, folder):
        self.node, self.folder = node, folder
        self.device = node.machine.backend.devices()[0]
        self._sides = 0

    def snapshot(self):
        return self.node.sidecar.snapshot()[0]

    def train(self):
        (self.folder / "stop").unlink(missing_ok=True)
        self.trainer = self.node.start_trainer([sys.executable, "-c", programs.TRAINER, self.folder])
        self.await_state(DeviceState.READY)

    def await_state(self, state):
        until(lambda: self.snapshot().state is state, state)

    def await_iterations(self, count):
        wanted = len(self.bubbles()) + count
        until(lambda: len(self.bubbles()) >= wanted, "the trainer")

    def bubbles(self):
        return numbers(self.folder / "bubbles")

    def tell_trainer(self, statements):
        (self.folder / "next").write_text(statements)
        (self.folder / "next").rename(self.folder / "do")

    def stop_trainer(self):
        (self.folder / "stop").touch()
        assert self.trainer.process.wait() == 0

    def side(self, source, *arguments, environment=None, group=None, memory_bytes=256 * MIB, **settings):
        self._sides += 1
        log = self.folder / f"log-{self._sides}"
        command = [sys.executable, "-c", source, log, *arguments] if isinstance(source, str) else source
        owner, child = self.node.prepare(held(command), environment or {})
        if group is not None:
            child.group = group(child)
        self.node.admit(Task(owner, owner, self.device.id, memory_bytes, **settings))
        return Side(self, owner, child, log)


class Side:
    def __init__(self, rig, owner, child, log):
        self.rig, self.owner, self.child, self.log = rig, owner, child, log

    def snapshot(self):
        return self.rig.node.task(self.owner)

    def lines(self):
        return [line[0] for line in numbers(self.log)]

    def await_lines(self, more):
        wanted = len(self.lines()) + more
        until(lambda: len(self.lines()) >= wanted, "side work")

    def await_eviction(self):
        until(lambda: self.snapshot().ended, "the task's end")
        return self.snapshot().eviction


@contextlib.contextmanager
def open_rig(folder, backend=None, harvest=HARVEST):
    backend = backend or UnpinnedCpu([min(os.sched_getaffinity(0))], 1024 * MIB)
    with open_machine("cpu") as machine, Node(replace(machine, backend=backend), harvest) as node:
        yield Rig(node, folder)
