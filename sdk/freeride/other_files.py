"""Files that a loop writes without `freeride.output`, its standard output among them."""

import contextlib
import gc
import io
import logging
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from freeride import opened_files, variables

log = logging.getLogger("freeride")

_REMEDY = "write plain rows to freeride.output, which takes each exactly once"


class OtherFiles:
    """They cannot be put back as they were, so a restart looks for rows that are lost or will be repeated.

    Only a loop without `save` is taken to write its results to them.
    """

    def __init__(self, known: set[str], *, stateless: bool) -> None:
        self._stateless = stateless
        self._open, self._ignored = _open_files(known) if stateless else ({}, set())
        self._earlier_appended = set(opened_files.appended) - self._open.keys()
        self._resumed: Mapping[str, int] | None = None

    def record(self) -> dict[str, int]:
        self._flush()
        paths = [*self._open, *self._appended(), *(self._resumed or ()), _printed_to()]
        return {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}

    def emptied_at_start(self) -> str:
        """A file that a restart needs as it is, and that this start emptied."""
        if not self._stateless:
            return ""
        paths = [variables.emptied_map(), *filter(opened_files.was_emptied, self._open)]
        with contextlib.suppress(OSError):  # the end of its pipeline has gone
            if (printed := _printed_to()) and not _appends(_end_of_pipeline()):
                paths.append(printed)
        return next((path for path in paths if os.path.isfile(path) and os.path.getsize(path)), "")

    def loss(self, sizes: Mapping[str, int]) -> str:
        if not self._stateless:
            return ""
        if path := variables.emptied_map():
            return f'{path} has been made anew; map it with the mode "r+" if it exists'
        for path, size in sizes.items():
            if path in self._open and os.path.getsize(path) < size:
                return f"{path} has lost what was written to it before the checkpoint; {_REMEDY}"
        return self._printed_loss(sizes)

    def resume(self, sizes: Mapping[str, int]) -> None:
        self._resumed = sizes
        if loss := self._printed_loss(sizes):
            log.warning("FreeRide: %s", loss)
        self._flush()
        for path, size in sizes.items() if self._stateless else ():
            now = os.path.getsize(path) if os.path.isfile(path) else 0
            if now > size and path != _printed_to():
                log.warning("FreeRide: %s will hold some of its lines twice; %s", path, _REMEDY)
            elif now < size:
                log.warning("FreeRide: %s has lost lines of the steps that are done; %s", path, _REMEDY)

    def close(self) -> None:
        for path in self._appended():
            if opened_files.appended[path] and path not in (self._resumed or ()):
                log.warning("FreeRide: %s was not empty, and may hold lines twice; %s", path, _REMEDY)

    def _appended(self) -> list[str]:
        paths = list(opened_files.appended) if self._stateless else []
        return [
            path
            for path in paths
            if path not in self._earlier_appended and os.path.realpath(path) not in self._ignored
        ]

    def _flush(self) -> None:
        for file in (sys.stdout, *(file for files in self._open.values() for file in files)):
            with contextlib.suppress(OSError, ValueError, AttributeError):  # closed since
                file.flush()

    def _printed_loss(self, sizes: Mapping[str, int]) -> str:
        path = _printed_to()
        if path not in sizes or (os.path.getsize(path) >= sizes[path] and not _empties_through_a_pipe()):
            return ""
        return f"{path} has lost what was printed before the checkpoint; redirect with >>, or {_REMEDY}"


def _printed_to() -> str:
    """The file that standard output ends up in, unless it is a log, which also takes the errors."""
    target = _target(_end_of_pipeline(), 1)
    is_log = _target(os.getpid(), 2) in (target, _target(os.getpid(), 1))
    return target if os.path.isfile(target) and not is_log else ""


def _empties_through_a_pipe() -> bool:
    """A filter may have held back all that it was given, so the file's size says nothing."""
    return (pid := _end_of_pipeline()) != os.getpid() and not _appends(pid)


def _appends(pid: int) -> bool:
    return bool(int(Path(f"/proc/{pid}/fdinfo/1").read_text().split()[3], 8) & os.O_APPEND)


def _end_of_pipeline() -> int:
    pid, parent = os.getpid(), os.getppid()
    if _target(pid, 1).startswith("pipe:") and _target(pid, 1) != _target(parent, 1):
        readers = {_target(sibling, 0): sibling for sibling in _children(parent)}
        while (pipe := _target(pid, 1)).startswith("pipe:") and pipe in readers:
            pid = readers.pop(pipe)
    return pid


def _children(parent: int) -> Iterator[int]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            if int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]) == parent:
                yield int(pid)


def _target(pid: int, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return ""


def _open_files(known: set[str]) -> tuple[dict[str, list[Any]], set[str | None]]:
    """The program's own open files by path, and the paths that are left out, such as its logs'."""
    everything = gc.get_objects()
    logs = [getattr(each, "stream", None) for each in everything if issubclass(type(each), logging.Handler)]
    ignored = {_written_path(file) for file in (sys.stderr, sys.__stderr__, *logs)} | {None, *known}
    found: dict[str, list[Any]] = {}
    for each in everything:
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO):
            path = _written_path(each)
            if path not in ignored and path is not None and each.fileno() > 2:
                found.setdefault(path, []).append(each)
    return found, ignored


def _written_path(file: Any) -> str | None:
    try:
        status = os.fstat(file.fileno())
        if file.writable() and stat.S_ISREG(status.st_mode) and status.st_nlink:
            return os.readlink(f"/proc/self/fd/{file.fileno()}")
    except (OSError, ValueError, AttributeError):
        pass
    return None
