"""A trainer that has its side tasks parked when a test says so. They all share a folder with the test."""

import re
import shutil
import time
from pathlib import Path

from e2e.cluster import manifests

MOUNT = "/shared"
_FAILURE = re.compile("Traceback|not found|error while loading|Permission denied")
TRAINER = f"""
import os, signal, sys, time
import freeride
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
exec(sys.argv[1])
while True:
    time.sleep(0.005)
    with freeride.bubble("recv"):
        time.sleep(0.015)
    freeride.end_iteration()
    if os.path.exists("{MOUNT}/do"):
        statements = open("{MOUNT}/do").read()
        os.rename("{MOUNT}/do", "{MOUNT}/doing")
        exec(statements)
        os.remove("{MOUNT}/doing")
"""


def soon(condition, seconds):
    """Whether it comes true. It looks often, so it is for files only."""
    give_up_at = time.monotonic() + seconds
    while not condition() and time.monotonic() < give_up_at:
        time.sleep(0.003)
    return condition()


class Shared:
    """The folder. Each program has one of its own in it, and prints a dot there after each round."""

    def __init__(self, kube, folder):
        self.folder = Path(folder)
        self._make(self.folder)
        kube.apply(*manifests.volume(kube.namespace, "shared", str(folder)))

    def remove(self):
        shutil.rmtree(self.folder)

    def mount(self, template):
        return manifests.mount(template, "shared", MOUNT, manifests.claim("shared"))

    def command(self, name, *words):
        """Runs a program with its folder as the last argument, and its output in a file there."""
        self._make(self.folder / name)
        return ["sh", "-c", 'exec "$@" "$0" >"$0/output" 2>"$0/errors"', f"{MOUNT}/{name}", *map(str, words)]

    def output(self, name, stream="output"):
        path = self.folder / name / stream
        return path.read_text() if path.exists() else ""

    def write(self, path, text=""):
        (self.folder / "next").write_text(text)
        (self.folder / "next").rename(self.folder / path)

    def trainer_does(self, statements, seconds=60):
        self.write("do", statements)
        done = soon(lambda: not any((self.folder / name).exists() for name in ("do", "doing")), seconds)
        assert done, f"the trainer did not get through: {statements}"

    def await_work(self, names, seconds):
        """Those that do two more rounds. The first may have left the GPU before the call."""
        wanted = {name: self.output(name).count(".") + 2 for name in names}

        def working():
            return [name for name in names if self.output(name).count(".") >= wanted[name]]

        def failed():
            return [name for name in names if _FAILURE.search(self.output(name, "errors"))]

        soon(lambda: {*working(), *failed()} == set(names), seconds)
        return working()

    def park(self, names, times, seconds):
        """Goes on without any that stop working. Returns those that worked after each time."""
        for _ in range(times):
            self.trainer_does("with freeride.exclusive(): pass", 3 * seconds)
            names = self.await_work(names, seconds)
        return names

    @staticmethod
    def _make(folder):
        folder.mkdir()
        folder.chmod(0o777)
