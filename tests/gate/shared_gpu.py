"""One stand-in GPU whose memory a trainer and its side tasks share, under the real sidecar and warden."""

import ast
import contextlib
import itertools
import mmap
import os
import sys
from dataclasses import replace
from pathlib import Path

from freeride.gate import OBSERVER_NAME
from freeride_api.states import DeviceState, Waits
from freeride_sidecar.host import processes
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.model import Device, Usage
from freeride_sidecar.scheduling.arbiter import Tuning
from tests.gate import gpu
from tests.sidecar.rig import HARVEST, MIB, open_rig
from tests.waiting import until

TOTAL, CONTEXT, QUOTA = 8192, 200, 512  # in MiB, as are all amounts here
TUNING = Tuning(warm_up_ns=20_000_000)
_USERS = 64


class SharedGpu(Backend):
    """The stand-in driver's accounts, as NVML would show them."""

    name = "nvidia"
    queues_work = True

    def __init__(self, path):
        path.write_bytes(bytes(4096))
        with path.open("r+b") as file:
            self._words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._words[0], self._words[1] = TOTAL * MIB, CONTEXT * MIB

    def devices(self):
        return [Device(0, "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f", "stand-in", TOTAL * MIB)]

    def usage(self, device, pids):
        users = self.users()
        return Usage(sum(users.values()), users)

    def users(self):
        words = self._words[3 : 3 + 2 * _USERS].tolist()
        return {
            pid: held
            for pid, held in zip(words[::2], words[1::2], strict=True)
            if pid and processes.describe(pid)
        }

    def stall_copies(self, stalled):
        self._words[2] = stalled


def program(statements):
    return [sys.executable, "-S", str(Path(__file__).with_name("memory_program.py")), statements]


class Puppet:
    """A program that evaluates what a test tells it to."""

    def __init__(self, folder):
        folder.mkdir()
        os.mkfifo(folder / "in")
        (folder / "out").touch()
        self.command = program(f"serve({str(folder)!r})")
        self._in, self._out = os.open(folder / "in", os.O_RDWR), folder / "out"
        self._told = 0

    def tell(self, expression):
        os.write(self._in, f"{expression}\n".encode())
        self._told += 1

    def has_answered(self):
        return self._out.read_text().count("\n") == self._told

    def answer(self):
        until(self.has_answered, "the program's answer")
        return ast.literal_eval(self._out.read_text().splitlines()[-1])

    def __call__(self, expression):
        self.tell(expression)
        return self.answer()

    def close(self):
        os.close(self._in)


class Machine:
    def __init__(self, rig, libraries, stack):
        self.rig, self.node, self.gpu, self.snapshot = rig, rig.node, rig.node.machine.backend, rig.snapshot
        self._libraries, self._stack, self._serials = libraries, stack, itertools.count()
        with contextlib.suppress(FileExistsError):
            (libraries / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")

    def environment(self, gated=True):
        shared = {"GPU_MEMORY": str(self.rig.folder / "memory")}
        return gpu.environment(self._libraries, self.rig.folder / "gpu-log", gated) | shared

    def puppet(self):
        puppet = Puppet(self.rig.folder / f"puppet-{next(self._serials)}")
        self._stack.callback(puppet.close)
        return puppet

    def start_trainer(self, command):
        observed = {
            "LD_PRELOAD": str(self._libraries / OBSERVER_NAME),
            "FREERIDE_AUTO_ATTACH": "",
            "LD_AUDIT": "",
        }
        return self.node.start_trainer(command, self.environment(gated=False) | observed)

    def train(self):
        """A trainer that computes until it is offered, and then waits for what it is told."""
        self.trainer = self.puppet()
        self.trainer.child = self.start_trainer(self.trainer.command)
        self.trainer("start(), (weights := allocate(2 * MIB))")
        self.warm_up()

    def warm_up(self):
        step = "stir(weights, 1, 30_000), call('cuCtxSynchronize')"
        until(lambda: self.trainer(step) and self.snapshot().state is DeviceState.READY, "the warm-up")

    def start_side(self, command, quota=QUOTA, environment=None, gated=True, **settings):
        limit = {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"0={quota}M"}
        settings = {"host_bytes": quota * MIB, "pause_timeout_ns": 10**10, **settings}
        environment = self.environment(gated) | limit | (environment or {})
        return self.rig.side(command, environment=environment, memory_bytes=quota * MIB, **settings)

    def side(self, first="start()", **settings):
        puppet = self.puppet()
        side = self.start_side(puppet.command, **settings)
        puppet.snapshot, puppet.await_eviction = side.snapshot, side.await_eviction
        puppet.owner, puppet.child = side.owner, side.child
        puppet(first)
        return puppet

    def held_by(self, side):
        return sum(held for pid, held in self.gpu.users().items() if pid in side.child.group.pids()) // MIB

    def edit(self, side, **changes):
        self.node._tasks[side.owner] = replace(self.node._tasks[side.owner], **changes)
        self.node._assign()

    def await_parked(self, side):
        until(lambda: side.snapshot().parked and self.held_by(side) == CONTEXT, "the task to be parked")
        return side.snapshot().parked


@contextlib.contextmanager
def open_machine(folder, libraries, **changes):
    harvest = replace(HARVEST, **{"waits": Waits.ALL, "headroom_bytes": 512 * MIB, **changes})
    with contextlib.ExitStack() as stack, open_rig(folder, SharedGpu(folder / "memory"), harvest) as rig:
        rig.node.retune(harvest, TUNING)
        try:
            yield Machine(rig, libraries, stack)
        finally:
            with contextlib.suppress(TimeoutError):
                print(*rig.snapshot().tasks, sep="\n")  # for a failure's report
