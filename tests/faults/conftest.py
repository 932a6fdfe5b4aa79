import contextlib
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from tests.faults.node import Forge, Node
from tests.figures import keep
from tests.gate.conftest import libraries  # noqa: F401 (a fixture)

TIMES = defaultdict(list)


@pytest.fixture(scope="session")
def forge(tmp_path_factory):
    forge = Forge(tmp_path_factory.mktemp("forge"))
    with forge.process:
        yield forge
        forge.process.kill()


@contextlib.contextmanager
def open_node(forge, libraries=None):  # noqa: F811
    # Not under tmp_path, which may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="freeride-", dir="/tmp") as folder:
        node = Node(Path(folder), forge, lambda what, seconds: TIMES[what].append(seconds), libraries)
        with contextlib.closing(node):
            yield node


@pytest.fixture
def cpu(forge):
    """A node whose device is a core. Nothing runs on it yet."""
    with open_node(forge) as node:
        yield node


@pytest.fixture
def gpu(forge, libraries):  # noqa: F811
    """Likewise, with the stand-ins for CUDA's driver, NVML and MPS."""
    with open_node(forge, libraries) as node:
        yield node


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self):
        with contextlib.suppress(OSError), open(self.folder / "filler", "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    def empty(self):
        (self.folder / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    """A small file system of its own."""
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]).returncode:
        pytest.skip("mounting a file system needs root")
    yield Disk(tmp_path)
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def pytest_terminal_summary(terminalreporter):
    if TIMES:
        keep(
            "recovery-node",
            seconds={what: [round(each, 3) for each in TIMES[what]] for what in sorted(TIMES)},
        )
        terminalreporter.section("recovery times: median, longest, count")
    for what, seconds in sorted(TIMES.items()):
        middle = statistics.median(seconds)
        terminalreporter.line(f"{middle:6.2f} s {max(seconds):6.2f} s {len(seconds):3}  {what}")
