"""Finds the node's NVIDIA driver from inside a pod, and makes it usable there.

A pod that is handed the driver by NVIDIA's runtime depends on how that is set up, cannot start before it is
ready, and keeps the driver that it started with. A privileged pod with the node's pids needs none of it.
"""

import logging
import os
import re
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

# Paths below this are the node's. Never resolve one: that would lead back into the pod.
NODE_ROOT = Path("/proc/1/root")
_DEV = Path("/dev")
# The GPU Operator's driver container, the node's own packages, and GKE's installer.
_ROOTS = ("run/nvidia/driver", "", "home/kubernetes/bin/nvidia")
_LIBRARY_FOLDERS = (
    "usr/lib/*-linux-gnu",
    "usr/lib/*-linux-gnu/nvidia/*",  # Debian
    "usr/lib64",
    "usr/lib",
    "lib64",
    "usr/lib/nvidia/tesla",  # Bottlerocket
    "usr/local/glibc/usr/lib",  # Talos
)
_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "bin", "usr/local/bin", "usr/libexec/nvidia/tesla/bin")
_PROGRAMS = ("nvidia-cuda-mps-control", "nvidia-cuda-mps-server")
_SERVER_FILES = (*_PROGRAMS, "libcuda.so.1", "libnvidia-ptxjitcompiler.so.1")
_NVML = "libnvidia-ml.so"
_adopting = threading.Lock()


@dataclass(frozen=True)
class Driver:
    """Where one version of NVIDIA's driver is installed."""

    version: str
    root: Path
    libraries: Path

    @property
    def nvml(self) -> Path:
        return self.libraries / f"{_NVML}.{self.version}"

    def links(self) -> Iterator[tuple[str, Path]]:
        """Its files by the names that programs ask for. Its folders also hold a libc that is not ours."""
        for library in self.libraries.glob(f"lib*.so.{self.version}"):
            yield library.name, library
            yield f"{library.name.removesuffix(self.version)}1", library
        folders = [*(self.root / each for each in _PROGRAM_FOLDERS), self.libraries.with_name("bin")]
        for name in _PROGRAMS:
            if program := next((each / name for each in folders if (each / name).is_file()), None):
                yield name, program


def find(first_root: str = "", node: Path = NODE_ROOT) -> Driver | None:
    """The libraries that match the loaded kernel module. An old driver's may lie beside them."""
    version = "[0-9]*.*"
    with suppress(OSError):
        version = (node / "sys/module/nvidia/version").read_text().strip()
    for root in (node / each.lstrip("/") for each in ((first_root, *_ROOTS) if first_root else _ROOTS)):
        with suppress(OSError):
            for folder in (*_LIBRARY_FOLDERS, *_cached_folders(root)):
                for library in root.glob(f"{folder}/{_NVML}.{version}"):
                    if not library.is_symlink():
                        return Driver(library.name.removeprefix(f"{_NVML}."), root, library.parent)
    return None


def adopt(first_root: str = "", node: Path = NODE_ROOT, dev: Path = _DEV) -> Driver | None:
    """Gives this process's children the driver that the node has now. Without one, the pod's own stays."""
    driver = find(first_root, node)
    if driver is None:
        return None
    links = dev / "driver-links"  # the pod's only writable folder
    with _adopting:
        try:
            _link(links, dict(driver.links()))
            _make_device_files(dev, (node / "dev", driver.root / "dev"))
        except OSError as error:
            log.error("cannot use the driver in %s: %s", driver.libraries, error)
        if str(links) not in os.environ.get("PATH", "").split(":"):  # else copies may come before it
            _put_first(links)
    return driver


def copy_mps(driver: Driver, copies: Path) -> None:
    """Gives this process's children copies of what an MPS server runs, which any user can read."""
    folder = copies / driver.version
    with _adopting:
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=copies))
            for name, source in driver.links():
                if name in _SERVER_FILES:
                    shutil.copy(source, draft / name)
            draft.chmod(0o755)
            draft.rename(folder)
        _put_first(folder)


def _put_first(folder: Path) -> None:
    for variable in ("PATH", "LD_LIBRARY_PATH"):
        folders = [each for each in os.environ.get(variable, "").split(":") if each]
        os.environ[variable] = ":".join(dict.fromkeys([str(folder), *folders]))


def _cached_folders(root: Path) -> list[str]:
    """Where else the loader finds NVML, as NVIDIA's own toolkit would."""
    with suppress(OSError):
        cache = (root / "etc/ld.so.cache").read_bytes()
        return [each.decode() for each in re.findall(rb"\0/([\w./+-]+)/libnvidia-ml\.so\.1(?=\0)", cache)]
    return []


def _link(folder: Path, targets: dict[str, Path]) -> None:
    folder.mkdir(exist_ok=True)
    for link in folder.iterdir():
        if link.readlink() == targets.get(link.name):
            del targets[link.name]
        else:
            link.unlink()
    for name, target in targets.items():
        (folder / name).symlink_to(target)


def _make_device_files(dev: Path, sources: tuple[Path, ...]) -> None:
    """A pod has only those that the node had when it started, and a reloaded driver may get new numbers."""
    found = {path.name: path.lstat() for source in sources for path in source.glob("nvidia*")}
    for name, theirs in found.items():
        ours = dev / name
        if stat.S_ISCHR(theirs.st_mode) and not (ours.exists() and ours.stat().st_rdev == theirs.st_rdev):
            ours.unlink(missing_ok=True)
            os.mknod(ours, theirs.st_mode, theirs.st_rdev)
