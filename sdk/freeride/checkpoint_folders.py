"""Checkpoints on disk. Nothing here renames, appends or overwrites, since object stores cannot.

Each is a folder `checkpoint-<serial>`. It holds `state`, the file or folder that the task wrote, and
`meta.json`, which is written last: without it, a checkpoint was cut short and is never read.
"""

import contextlib
import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from freeride.errors import CannotResumeError
from freeride.ownership import Owner

FORMAT = 1
_UNSUPPORTED = (errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP)


@dataclass(frozen=True)
class Saved:
    """A whole checkpoint. One of an earlier SDK, or in a folder of the program's choice, has no owner."""

    path: Path
    steps: int
    owner: Owner | None

    def is_finished(self, by: str = "*") -> bool:
        return any(self.path.glob(f"finished-{by}"))

    def mark_finished(self, by: str) -> None:
        if self.path.exists() and not self.is_finished(by):
            (self.path / f"finished-{by}").write_bytes(b"")


def read_all(directory: Path, key: str) -> list[Saved]:
    """The whole checkpoints, oldest first. One that cannot be read matters only if it may be `key`'s."""
    found, damage = [], None
    for path in _folders(directory):
        try:
            saved = _read(path)
        except ValueError as error:
            damage = error if _key_of(path) in (key, "") else damage
        else:
            if saved is not None:
                found.append(saved)
                damage = None if _key_of(path) == key else damage
    if damage is not None:
        raise damage
    return found


def write(directory: Path, owner: Owner | None, steps: int, fill: Callable[[Path], object]) -> Saved:
    """Have `fill` write into a new folder, which then replaces the owner's earlier ones."""
    key = owner.key if owner else ""
    directory.mkdir(parents=True, exist_ok=True)
    older = [path for path in _folders(directory) if _key_of(path) == key]
    for path in [*directory.glob(".partial-*"), *older]:
        if path.name.startswith(".") or (key and not (path / "meta.json").exists()):
            remove(path)
    path = _make_folder(directory)
    meta = {"format": FORMAT, "steps": steps}
    try:
        with in_use(path):
            if owner:
                (path / f"owner-{key}").write_bytes(b"")
            fill(path)
            for written in [*path.rglob("*"), path]:
                flush(written)
            whose = {"owner": dict(owner.parts), "shell": owner.shell} if owner else {}
            (path / "meta.json").write_text(json.dumps(meta | whose))
            for written in (path / "meta.json", path, directory):
                flush(written)
    except BaseException:
        remove(path)
        raise
    for replaced in older:
        remove(replaced)
    return Saved(path, steps, owner)


def remove(path: Path) -> None:
    """Unless another process is using it. What is left of a removal that is cut short is never read."""
    with contextlib.suppress(OSError), _locked(path, exclusively=True):
        (path / "meta.json").unlink(missing_ok=True)
        shutil.rmtree(path / "state", ignore_errors=True)
        shutil.rmtree(path)


def remove_inherited(saved: Saved) -> None:
    """Remove a checkpoint that other work has taken over, with any of its owner's that were cut short."""
    for path in _folders(saved.path.parent):
        if path == saved.path or (saved.owner and _key_of(path) == saved.owner.key):
            remove(path)


def in_use(path: Path) -> contextlib.AbstractContextManager[None]:
    """Keeps a second copy of the same task from removing a checkpoint that is being read or written."""
    return _locked(path, exclusively=False)


def flush(path: Path) -> None:
    if not path.is_symlink():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # an object store has taken the file by its closing
                raise
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _locked(path: Path, *, exclusively: bool) -> Iterator[None]:
    import fcntl  # not at the top: the SDK must import on systems that lack it

    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusively else fcntl.LOCK_SH)
        except BlockingIOError:
            raise
        except OSError:  # not every file system has locks
            pass
        yield
    finally:
        with contextlib.suppress(OSError):  # a worker forked meanwhile would keep it locked
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _read(path: Path) -> Saved | None:
    try:
        text = (path / "meta.json").read_text()
        if not text:
            return None
        meta = json.loads(text)
        version, steps = int(meta["format"]), int(meta["steps"])
        owner = Owner(dict(meta["owner"]), meta["shell"]) if version == FORMAT and "owner" in meta else None
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise CannotResumeError(f"{path} is damaged ({error!r}); remove it to start afresh") from error
    if version > FORMAT:
        raise CannotResumeError(f"{path} has format {version}; upgrade the FreeRide SDK to read it")
    return Saved(path, steps, owner)


def _key_of(path: Path) -> str:
    """From the name of an empty file, so that even a checkpoint that was cut short has an owner."""
    try:
        return next((name[6:] for name in os.listdir(path) if name.startswith("owner-")), "")
    except OSError:
        return ""


def _folders(directory: Path) -> list[Path]:
    folders = (path for path in directory.glob("*") if re.fullmatch(r"checkpoint-\d{8,}", path.name))
    return sorted(folders, key=_serial)


def _serial(path: Path) -> int:
    return int(path.name.removeprefix("checkpoint-"))


def _make_folder(directory: Path) -> Path:
    serial = max(map(_serial, _folders(directory)), default=0)
    while True:
        serial += 1
        with contextlib.suppress(FileExistsError):  # another task of this folder was quicker
            (path := directory / f"checkpoint-{serial:08d}").mkdir()
            return path
