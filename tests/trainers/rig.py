"""Real ranks, each device with a real sidecar of its own, so that two cores can stand for any number."""

import json
import math
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch import distributed

from freeride_sidecar.daemon import Sidecar
from freeride_sidecar.host.process_tree import ProcessTree
from freeride_sidecar.model import Assignment, Harvest, Task, Trainer
from tests.sidecar.rig import UnpinnedCpu
from tests.waiting import until

ROOT = Path(__file__).parents[2]
# The guard would ration bubbles by the noise of a busy machine.
UNGUARDED = Harvest(max_slowdown=math.inf, headroom_bytes=0)
SIDE_TASK = """
import freeride, itertools, os, sys, time
trace = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
print(flush=True)
sys.stdin.read()
for _ in freeride.steps(itertools.count()):
    os.write(trace, b"%d " % time.monotonic_ns())
    time.sleep(0.001)
"""


class Device:
    def __init__(self, folder, tuning=None):
        folder.mkdir()
        self.socket, self._trace = folder / "socket", folder / "trace"
        backend = UnpinnedCpu([min(os.sched_getaffinity(0))], 1 << 40)
        self._id, self._owners = backend.devices()[0].id, {}
        self.sidecar = Sidecar(backend, self.socket, self._owners.get, folder / "state", tuning)

    def snapshot(self):
        return self.sidecar.snapshot()[0]

    def bubbles(self, since_ns=0):
        return [span for span in self.sidecar.spans() if span.kind == "bubble" and span.start_ns >= since_ns]

    def side_steps(self):
        """When each step began, by the side task's own clock."""
        return [int(at) for at in self._trace.read_text().split(" ")[:-1]]

    def hold(self, pids, job):
        self._owners.update(dict.fromkeys(pids, job))
        self._trainers = (Trainer(job, job, (self._id,), UNGUARDED),)
        self.sidecar.assign(Assignment(self._trainers))

    @contextmanager
    def side_task(self):
        self._trace.write_text("")
        command = [sys.executable, "-c", SIDE_TASK, self._trace]
        environment = {**os.environ, "FREERIDE_SOCKET": str(self.socket)}
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            try:
                # Python would start slowly if it could only do so in bubbles.
                process.stdout.readline()
                self._owners[process.pid] = owner = f"side-{process.pid}"
                task = Task(
                    owner, "side", self._id, 1 << 30, ProcessTree(process.pid), pause_timeout_ns=10**11
                )
                self.sidecar.assign(Assignment(self._trainers, (task,)))
                process.stdin.close()  # only now does the sidecar know it
                yield
            finally:
                process.kill()
                self.sidecar.assign(Assignment(self._trainers))


class Rig:
    """Rank r is on device r modulo the number of devices."""

    def __init__(self, ranks, devices=None, environment=lambda rank: {}):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="freeride-")))
            self.devices = [Device(folder / str(at)) for at in range(devices or ranks)]
            for device in self.devices:
                stack.enter_context(device.sidecar)
            # Held here, as torchrun's agent does, so that no port is picked in advance.
            self._store = distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
            self._ranks = []
            for rank in range(ranks):
                self._ranks.append(stack.enter_context(self._start(rank, ranks, environment(rank))))
                stack.callback(self._ranks[-1].kill)
            self._jobs = 0
            self._close = stack.pop_all().close

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._close()

    def ask(self, command, **arguments):
        for process in self._ranks:
            print(json.dumps([command, arguments]), file=process.stdin, flush=True)
        answers = [process.stdout.readline() for process in self._ranks]
        assert all(answers), f"a rank died in {command}"
        return [json.loads(answer) for answer in answers]

    def build(self, trainer, seconds, **options):
        """Start a new job, of which the sidecars know nothing yet."""
        self._jobs += 1
        for index, device in enumerate(self.devices):
            pids = [process.pid for process in self._ranks[index :: len(self.devices)]]
            device.hold(pids, f"job-{self._jobs}")
        self.ask("build", trainer=trainer, seconds=seconds, **options)

    def terminate(self):
        for process in self._ranks:
            process.terminate()

    def attach(self):
        self.ask("attach")
        until(lambda: all(device.snapshot().stages for device in self.devices))

    def _start(self, rank, ranks, extra):
        environment = {
            **os.environ,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(self._store.port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": str(ranks),
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "DS_ACCELERATOR": "cpu",
            "FREERIDE_SOCKET": str(self.devices[rank % len(self.devices)].socket),
            "FREERIDE_AUTO_ATTACH": "",
            **extra,
        }
        command = [sys.executable, "-c", "from tests.trainers import rank; rank.main()"]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe, text=True)
