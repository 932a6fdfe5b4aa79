"""Files that a loop writes its results to, kept in step with its checkpoints."""

import atexit
import gc
import io
import os
import shutil
import sys
import weakref
import zlib
from pathlib import Path
from typing import IO, Any

from freeride import checkpoint_folders
from freeride.other_files import OtherFiles
from freeride.ownership import DIRECTORY_VARIABLE

_CHUNK_BYTES = 1 << 20
_BUFFERS = (io.TextIOWrapper, io.BufferedWriter)
_UNFINISHED_SUFFIX = ".partial"

_open: "weakref.WeakKeyDictionary[_ResultFile, weakref.ref[IO[Any]]]" = weakref.WeakKeyDictionary()
_loops: "weakref.WeakSet[Outputs]" = weakref.WeakSet()


def output(
    path: str | os.PathLike[str], mode: str = "w", *, encoding: str = "utf-8", newline: str | None = None
) -> IO[Any]:
    """Open a file for a loop's results, before the loop. It ends up as an undisturbed run would leave it.

    `mode` is "w" or "wb". A resumed loop keeps what was written up to its checkpoint, and goes on from there.
    The file gets its name when it is closed, so that nothing takes unfinished results for finished ones.
    """
    if mode not in ("w", "wb"):
        raise ValueError(f"freeride.output takes the mode 'w' or 'wb', not {mode!r}; it resumes by itself")
    resumes = bool(os.environ.get(DIRECTORY_VARIABLE))
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if not resumes and (is_special or not _can_be_replaced(path)):
        return open(path, "wb") if mode == "wb" else open(path, "w", encoding=encoding, newline=newline)
    if _loops:
        raise RuntimeError(f"freeride.output({os.fspath(path)!r}) is called inside its loop; call it before")
    if is_special:
        raise ValueError(f"freeride.output needs a regular file, which {os.fspath(path)} is not")
    raw = _ResultFile(path, resumes=resumes)
    binary = io.BufferedWriter(raw)
    file: IO[Any] = binary if mode == "wb" else io.TextIOWrapper(binary, encoding, newline=newline)
    _open[raw] = weakref.ref(file)
    return file


def _can_be_replaced(path: str | os.PathLike[str]) -> bool:
    """Not /dev/stdout, even where that leads to a file."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return not is_descriptor and os.access(os.path.dirname(os.path.realpath(path)), os.W_OK)


class _ResultFile(io.FileIO):
    """If it `resumes`, it is not emptied at its start: only the loop will know how much of it to keep."""

    def __init__(self, path: str | os.PathLike[str], *, resumes: bool) -> None:
        self._resumes = resumes
        self.path, self._final = os.path.abspath(path), os.path.realpath(path)
        self.location = self._final + _UNFINISHED_SUFFIX
        self.abandoned = True
        self.summed = 0, 0  # how many bytes, and their checksum
        self._pid, self._handled_error = os.getpid(), sys.exc_info()[1]
        if resumes and os.path.exists(self._final) and os.path.exists(self.location):
            os.remove(self._final)
        elif resumes and os.path.exists(self._final):  # a restart may find that its loop had finished
            shutil.move(self._final, self.location)
        kept = ~os.O_TRUNC if resumes else ~0
        super().__init__(path, "w", opener=lambda _, flags: os.open(self.location, flags & kept, 0o666))
        self.abandoned = False

    def flush_all(self) -> None:
        if (file := _open[self]()) is not None:
            for holder in _holders(file):
                if isinstance(holder, _BUFFERS):
                    holder.flush()
            file.flush()

    def encoder(self) -> str:
        """The type of an object, such as a compressor, whose state is part of what is written."""
        holders = [] if self.closed else _holders(_open[self]())
        return next((type(each).__name__ for each in holders if not isinstance(each, _BUFFERS)), "")

    def publish(self) -> None:
        error = sys.exc_info()[1]
        failed = error is not self._handled_error and not (isinstance(error, SystemExit) and not error.code)
        self.abandoned |= failed or os.getpid() != self._pid
        if not self.abandoned:
            if self._resumes:
                self.truncate()
            if self.location != self._final:
                self.location = shutil.move(self.location, self._final)

    def close(self) -> None:
        try:
            if not self.closed:
                self.publish()
        finally:
            super().close()


def _holders(file: object) -> list[Any]:
    """The open objects that write to a binary file, and need closing themselves."""
    if not isinstance(file, io.BufferedWriter):
        return []
    direct = gc.get_referrers(file)
    attributes = [each for each in direct if type(each) is dict]
    owners = gc.get_referrers(*attributes) if attributes else []
    return [
        each
        for each in direct + owners
        if hasattr(type(each), "close")
        and type(each).__module__ != "builtins"
        and not getattr(each, "closed", False)
    ]


def mark_unfinished(unfinished: bool) -> None:
    """As a loop ends: whether closing the open files must leave them without their names."""
    for raw in _open:
        raw.abandoned = unfinished


@atexit.register
def _publish_unclosed() -> None:
    for raw in [raw for raw in _open if not raw.closed]:
        raw.abandoned |= hasattr(sys, "last_value")
        raw.flush_all()
        raw.publish()


class Outputs:
    """The files that are open for writing when a loop begins."""

    def __init__(self, *, stateless: bool) -> None:
        self._files = {raw.path: raw for raw in _open if not raw.closed}
        self._others = OtherFiles({raw.location for raw in self._files.values()}, stateless=stateless)
        _loops.add(self)

    def close(self) -> None:
        _loops.discard(self)
        self._others.close()

    def obstacle(self) -> str:
        """Why the files could not be taken up at this point, if they could not."""
        for path, raw in self._files.items():
            if encoder := raw.encoder():
                return f"a {encoder} holds back part of {path}; write plain rows, and pack them afterwards"
        return ""

    def record(self) -> dict[str, Any]:
        """Put on disk what has been written, and describe it."""
        for raw in self._files.values():
            if not raw.closed:
                raw.flush_all()
            checkpoint_folders.flush(Path(raw.location))
            size = os.path.getsize(raw.location) if raw.closed else raw.tell()
            raw.summed = _summed(raw.location, size, raw.summed if raw.summed[0] <= size else (0, 0))
        return {
            "files": {path: raw.summed for path, raw in self._files.items()},
            "others": self._others.record(),
            "emptied": self._others.emptied_at_start(),
        }

    def loss(self, record: dict[str, Any]) -> str:
        """Why resuming would leave results out, if it would."""
        if missing := self._files.keys() - record.get("files", {}).keys():
            return f"the checkpoint does not say how much of {min(missing)} was written"
        for path, summed in record.get("files", {}).items():
            if raw := self._files.get(path):
                raw.flush_all()
                if _summed(raw.location, summed[0], (0, 0)) != summed:
                    return (
                        f"{raw.location} no longer holds what it did at the checkpoint; keep it on a volume"
                    )
        return self._others.loss(record.get("others", {}))

    def position(self, record: dict[str, Any] | None) -> None:
        """Go on from a checkpoint that has no `loss`, or without one from where each file is."""
        for path, raw in self._files.items():
            raw.flush_all()
            if record is None:
                raw.truncate()
            else:
                # What lies beyond may be a later loop's. It is written over, or cut off on closing.
                raw.summed = record["files"][path]
                raw.seek(raw.summed[0])
        if record is not None:
            self._others.resume(record.get("others", {}))


def _summed(path: str, size: int, start: tuple[int, int]) -> tuple[int, int]:
    done, checksum = start
    with open(path, "rb") as file:
        file.seek(done)
        while chunk := file.read(min(size - done, _CHUNK_BYTES)):
            done, checksum = done + len(chunk), zlib.crc32(chunk, checksum)
    return done, checksum
