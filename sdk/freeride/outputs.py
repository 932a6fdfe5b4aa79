"""Files that a loop writes its results to, kept in step with its checkpoints."""

import contextlib
import gc
import io
import logging
import os
import stat
import sys
import weakref
import zlib
from pathlib import Path
from typing import IO, Any

from freeride import checkpoint_folders
from freeride.ownership import DIRECTORY_VARIABLE

log = logging.getLogger("freeride")

_CHUNK_BYTES = 1 << 20
_REMEDY = "open it with freeride.output, which writes each result exactly once"

_open: "weakref.WeakKeyDictionary[_ResultFile, weakref.ref[IO[Any]]]" = weakref.WeakKeyDictionary()
_loops: "weakref.WeakSet[Outputs]" = weakref.WeakSet()


def output(
    path: str | os.PathLike[str], mode: str = "w", *, encoding: str = "utf-8", newline: str | None = None
) -> IO[Any]:
    """Open a file for a loop's results, before the loop. It ends up as an undisturbed run would leave it.

    `mode` is "w" or "wb". A resumed loop keeps what was written up to its checkpoint, and goes on from there.
    """
    if mode not in ("w", "wb"):
        raise ValueError(f"freeride.output takes the mode 'w' or 'wb', not {mode!r}; it resumes by itself")
    if not os.environ.get(DIRECTORY_VARIABLE):
        return open(path, "wb") if mode == "wb" else open(path, "w", encoding=encoding, newline=newline)
    if _loops:
        raise RuntimeError(f"freeride.output({os.fspath(path)!r}) is called inside its loop; call it before")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"freeride.output needs a regular file, which {os.fspath(path)} is not")
    raw = _ResultFile(path)
    binary = io.BufferedWriter(raw)
    file: IO[Any] = binary if mode == "wb" else io.TextIOWrapper(binary, encoding, newline=newline)
    _open[raw] = weakref.ref(file)
    return file


class _ResultFile(io.FileIO):
    """Written from its start without being emptied: only the loop will know how much of it to keep."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, "w", opener=lambda name, flags: os.open(name, flags & ~os.O_TRUNC, 0o666))
        self.path = os.path.abspath(path)
        self.positioned = False
        self.summed = 0, 0  # how many bytes, and their checksum
        self._pid, self._handled_error = os.getpid(), sys.exc_info()[1]

    def flush_all(self) -> None:
        if (file := _open[self]()) is not None:
            file.flush()

    def close(self) -> None:
        try:
            failed_early = not self.positioned and sys.exc_info()[1] is not self._handled_error
            if not self.closed and not failed_early and os.getpid() == self._pid:
                self.truncate()
        finally:
            super().close()


class Outputs:
    """The files that are open for writing when a loop begins."""

    def __init__(self, watch_others: bool) -> None:
        self._files = {raw.path: raw for raw in _open if not raw.closed}
        self._others = _other_files(set(self._files)) if watch_others else {}
        _loops.add(self)

    def close(self) -> None:
        _loops.discard(self)

    def record(self) -> dict[str, Any]:
        """Put on disk what has been written, and describe it."""
        for raw in self._files.values():
            if not raw.closed:
                raw.flush_all()
            checkpoint_folders.flush(Path(raw.path).resolve())
            size = os.path.getsize(raw.path) if raw.closed else raw.tell()
            raw.summed = _summed(raw.path, size, raw.summed if raw.summed[0] <= size else (0, 0))
        sizes = {}
        for path, files in self._others.items():
            with contextlib.suppress(OSError, ValueError):  # closed or removed since
                for file in files:
                    file.flush()
                sizes[path] = os.path.getsize(path)
        return {"files": {path: raw.summed for path, raw in self._files.items()}, "others": sizes}

    def loss(self, record: dict[str, Any]) -> str:
        """Why resuming would leave results out, if it would."""
        if missing := self._files.keys() - record.get("files", {}).keys():
            return f"the checkpoint does not say how much of {min(missing)} was written"
        for path, summed in record.get("files", {}).items():
            if path in self._files:
                self._files[path].flush_all()
                if _summed(path, summed[0], (0, 0)) != summed:
                    return f"{path} no longer holds what it did at the checkpoint; keep it on a volume"
        for path, size in record.get("others", {}).items():
            if path in self._others and os.path.getsize(path) < size:
                return f"{path} has lost what was written to it before the checkpoint; {_REMEDY}"
        return ""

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
            raw.positioned = True
        for path, size in (record or {}).get("others", {}).items():
            if path in self._others:
                for file in self._others[path]:
                    file.flush()
                if os.path.getsize(path) > size:
                    log.warning("FreeRide: %s will hold some of its lines twice; %s", path, _REMEDY)


def _summed(path: str, size: int, start: tuple[int, int]) -> tuple[int, int]:
    done, checksum = start
    with open(path, "rb") as file:
        file.seek(done)
        while chunk := file.read(min(size - done, _CHUNK_BYTES)):
            done, checksum = done + len(chunk), zlib.crc32(chunk, checksum)
    return done, checksum


def _other_files(known: set[str]) -> dict[str, list[Any]]:
    """The program's own open files, by path, leaving out its logs."""
    everything = gc.get_objects()
    logs = [getattr(each, "stream", None) for each in everything if issubclass(type(each), logging.Handler)]
    ignored = {_written_path(file) for file in (sys.stderr, sys.__stderr__, *logs)}
    ignored |= {None, *map(os.path.realpath, known)}
    found: dict[str, list[Any]] = {}
    for each in everything:
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO):
            path = _written_path(each)
            if path not in ignored and path is not None and each.fileno() > 2:
                found.setdefault(path, []).append(each)
    return found


def _written_path(file: Any) -> str | None:
    try:
        status = os.fstat(file.fileno())
        if file.writable() and stat.S_ISREG(status.st_mode) and status.st_nlink:
            return os.readlink(f"/proc/self/fd/{file.fileno()}")
    except (OSError, ValueError, AttributeError):
        pass
    return None
