"""The cgroup freezer, v2 or v1."""

import contextlib
import os
import signal
from pathlib import Path

from freeride_sidecar.host import processes

ROOT = Path("/sys/fs/cgroup")


class Cgroup:
    """A `ProcessGroup` that is a cgroup."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        v1 = (directory / "freezer.state").exists()
        self._switch = str(directory / ("freezer.state" if v1 else "cgroup.freeze"))
        self._frozen, self._thawed = (b"FROZEN", b"THAWED") if v1 else (b"1", b"0")

    @classmethod
    def around(cls, pid: int, name: str, version: int | None = None) -> "Cgroup":
        """Move `pid` into a new child of its cgroup. Raises OSError where that is not allowed."""
        paths = {each: path for each, path in paths_of(pid).items() if version in (None, each)}
        for parent in (mount / paths[each] for each, mount in mounts(ROOT).items() if each in paths):
            with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
                (parent / name).mkdir()
                group = cls(parent / name)
                undo.callback(group.remove)
                os.stat(group._switch)
                (group.directory / "cgroup.procs").write_text(str(pid))
                undo.pop_all()
                return group
        raise PermissionError(f"cannot make a cgroup under {ROOT}")

    @property
    def address(self) -> str:
        return f"cgroup:{self.directory}"

    def pids(self) -> frozenset[int]:
        found: set[int] = set()
        for folder in self._folders():
            with contextlib.suppress(OSError), open(f"{folder}/cgroup.procs") as listing:
                found.update(map(int, listing))
        return frozenset(found - {0})  # 0 stands for a process outside our pid namespace

    def freeze(self) -> None:
        self._write(self._frozen)

    def thaw(self) -> None:
        self._write(self._thawed)

    def is_frozen(self) -> bool:
        with contextlib.suppress(OSError), open(self._switch, "rb") as switch:
            return switch.read().strip() != self._thawed
        return False

    def hold(self, pids: frozenset[int]) -> None:
        processes.send(pids, signal.SIGSTOP)

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self.freeze()  # or a program that keeps forking could stay ahead of the list
        processes.send(self.pids(), signal.SIGKILL)
        self.thaw()  # under v1 a frozen process ignores SIGKILL

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.directory.rmdir()

    def _folders(self) -> list[str]:
        with contextlib.suppress(OSError):
            if os.stat(self.directory).st_nlink == 2:  # no child: spares listing some sixty files
                return [str(self.directory)]
        return [folder for folder, _, _ in os.walk(self.directory)]

    def _write(self, value: bytes) -> None:
        try:
            with open(self._switch, "r+b", buffering=0) as switch:
                switch.write(value)
        except OSError:
            if os.path.exists(self._switch):
                raise


def paths_of(pid: int, proc: Path = Path("/proc")) -> dict[int, str]:
    """A process's place in the v2 hierarchy and in v1's freezer, by version. Raises OSError."""
    paths = {}
    # A container names its own child cgroups, with any byte but a line feed.
    for line in os.fsdecode((proc / str(pid) / "cgroup").read_bytes()).split("\n")[:-1]:
        _, controllers, path = line.split(":", 2)
        if not controllers or "freezer" in controllers.split(","):
            paths[1 if controllers else 2] = path.lstrip("/")
    return paths


def mounts(root: Path) -> dict[int, Path]:
    """Where each version's freezer would be. v2 comes first: only there does a kill end a frozen process."""
    return {2: root} if (root / "cgroup.controllers").exists() else {2: root / "unified", 1: root / "freezer"}
