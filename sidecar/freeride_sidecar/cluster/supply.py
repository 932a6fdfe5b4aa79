"""Keeps on the node the SDK, its loader and the observer, which the link mounts into trainers."""

import hashlib
import logging
import os
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import freeride
from freeride import gate
from freeride_api import names
from freeride_auto_attach import loader
from freeride_sidecar.cluster.kubelet.wire import Allocation, Mount

logger = logging.getLogger(__name__)

_PACKAGES = ("freeride", "freeride_auto_attach")
_INSTALLED = Path(freeride.__file__).parents[1]
_OBSERVER = Path("freeride", "gate", gate.OBSERVER_NAME)
_LOADER = Path("freeride_auto_attach", loader.LIBRARY_NAME)
_LIMIT = "trainers get neither the SDK nor the observer, so only those that have the SDK are harvested"
GATE_DIR_REMEDY = "set the chart's nvidia.gateDir to a folder that can hold programs"


class Supply:
    """This release's SDK, in a folder of the node that is named by its contents.

    Another release has another folder, so an upgrade changes no file of a running trainer.
    """

    def __init__(self, directory: Path, source: Path = _INSTALLED) -> None:
        self._files = _read(source)
        self._folder = directory / f"sdk-{_digest(self._files)}"
        self._lock = threading.Lock()
        self.limit = ""  # why trainers get none of it, with the remedy

    def allocation(self) -> Allocation:
        """Nothing, unless every file is as it should be: a library that is cut short kills its program."""
        if not self.install():
            return Allocation()
        mount = Mount(container_path=names.SDK_DIR, host_path=str(self._folder), read_only=True)
        return Allocation(environment={names.AUDIT_ENV: f"{names.SDK_DIR}/{_LOADER}"}, mounts=[mount])

    def install(self) -> bool:
        """Writes whatever is missing or differs. Says whether the folder is then whole."""
        with self._lock:
            limit = self._install()
            if limit and limit != self.limit:
                logger.warning("cannot supply the SDK", extra={"error": limit})
            self.limit = limit
        return not limit

    def _install(self) -> str:
        directory = self._folder.parent
        if not self._files.keys() >= {_OBSERVER, _LOADER}:
            return f"{_LIMIT}; build the image with `make images`"
        try:
            # A pod's mount keeps the flags that its file system has on the node.
            if os.statvfs(directory).f_flag & os.ST_NOEXEC:
                return f"{_LIMIT}: {directory} is mounted noexec; {GATE_DIR_REMEDY}"
            # In place: the kubelet gives a container that it restarts the same folder, without asking.
            for part in sorted({part for name in self._files for part in name.parents}):
                _make(self._folder / part)
            for name, content in self._files.items():
                _put(self._folder / name, content)
        except OSError as error:
            return f"{_LIMIT}: cannot write to {directory} ({error.strerror}); {GATE_DIR_REMEDY}"
        return ""


def _read(source: Path) -> dict[Path, bytes]:
    """The loader comes last: until it is there, nothing leads a program to the others."""
    modules = sorted(path for package in _PACKAGES for path in (source / package).rglob("*.py"))
    libraries = filter(Path.exists, (source / _OBSERVER, source / _LOADER))
    return {path.relative_to(source): path.read_bytes() for path in (*modules, *libraries)}


def _digest(files: Mapping[Path, bytes]) -> str:
    whole = hashlib.sha256()
    for name, content in files.items():
        whole.update(f"{name} {len(content)} ".encode() + content)
    return whole.hexdigest()[:16]


def _make(folder: Path) -> None:
    """For any user to read, whatever the umask."""
    folder.mkdir(exist_ok=True)
    if folder.stat().st_mode & 0o555 != 0o555:
        folder.chmod(0o755)


def _put(path: Path, content: bytes) -> None:
    """Nobody sees the file in part, even after a power cut, and a program that has the old one keeps it."""
    with suppress(FileNotFoundError):
        if path.read_bytes() == content and path.stat().st_mode & 0o444 == 0o444:
            return
    descriptor, partial = tempfile.mkstemp(".partial", dir=path.parent)  # the link and the sidecar both write
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, 0o644)
            os.fsync(descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
