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
    def around(cls, pid: int, name: str, root: Path = ROOT, version: int | None = None) -> "Cgroup":
        """Move `pid` into a new child of its cgroup. Raises OSError where that is not allowed."""
        for parent in _directories(pid, root, version):
            group = None
            try:
                (parent / name).mkdir()
                group = cls(parent / name)
                os.stat(group._switch)
                (group.directory / "cgroup.procs").write_text(str(pid))
            except OSError:
                if group is not None:
                    group.remove()
            else:
                return group
        raise PermissionError(f"cannot make a cgroup under {root}")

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
        try:
            with open(self._switch, "rb") as switch:
                return switch.read().strip() != self._thawed
        except OSError:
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
            descriptor = os.open(self._switch, os.O_WRONLY)
            try:
                os.write(descriptor, value)
            finally:
                os.close(descriptor)
        except OSError:
            if os.path.exists(self._switch):
                raise


def _directories(pid: int, root: Path, version: int | None) -> list[Path]:
    v2, v1 = [], []
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount = root if (root / "cgroup.controllers").exists() else root / "unified"
            v2.append(mount / path.lstrip("/"))
        elif "freezer" in controllers.split(","):
            v1.append(root / "freezer" / path.lstrip("/"))
    return {None: v2 + v1, 2: v2, 1: v1}[version]
