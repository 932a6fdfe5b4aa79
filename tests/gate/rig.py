"""The real launch gate on the stand-in driver, with the test in the arbiter's place."""

import os
import subprocess
import time

from tests.gate import gpu
from tests.gate.keeper import Keeper
from tests.waiting import until


class Rig:
    def __init__(self, folder, libraries):
        self.folder, self.keeper, self.processes = folder, Keeper(folder), []
        self.environment = {**os.environ, **gpu.environment(libraries, folder / "log")}
        self.environment["FREERIDE_SOCKET"] = str(folder / "s")

    def start(self, command):
        command = gpu.program(command) if isinstance(command, str) else command
        self.processes.append(subprocess.Popen(command, env=self.environment))
        return self.processes[-1]

    def work(self):
        return gpu.work_in(self.folder / "log")

    def bubble(self, milliseconds):
        deadline_ns = self.keeper.grant(milliseconds)
        until(lambda: time.monotonic_ns() > deadline_ns)
        self.keeper.await_waiting()
        return deadline_ns

    def bubbles_until_the_end(self, process, milliseconds):
        """Returns the deadlines."""
        deadlines_ns = []
        self.keeper.await_waiting()
        while process.poll() is None:
            deadlines_ns.append(self.keeper.grant(milliseconds))
            until(lambda: time.monotonic_ns() > deadlines_ns[-1])
            until(lambda: process.poll() is not None or self.keeper.is_waiting())
            assert len(deadlines_ns) < 1000
        assert process.returncode == 0
        return deadlines_ns
