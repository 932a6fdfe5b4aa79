"""Works out from a trainer's processes why neither its hook nor its observer has connected."""

import contextlib
import getopt
import itertools
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from freeride import gate
from freeride_api.states import Waits
from freeride_auto_attach import loader
from freeride_sidecar.host import processes

_PYTHON = re.compile(r"/(?:lib)?python(\d)\.(\d+)[a-z]*(?:\.so[.\d]*)?$", re.MULTILINE)
_PYTHON_OPTIONS = "bBc:dEiIm:OPqRsStuvW:xX:"
_LONGEST_PAUSE_SECONDS = 30


class Silence:
    """Looks, ever less often, at a silent trainer's largest process, which is the one that trains."""

    def __init__(self, is_trainers: Callable[[int], bool]) -> None:
        self._is_trainers = is_trainers
        self._began = self._next = time.monotonic()
        self._largest_bytes = 0
        self._seen = ("", "", "")

    def cause(self, waits: Waits) -> str:
        """Empty if nothing was seen to be in the way: the trainer may be starting, or have no pipeline."""
        if (now := time.monotonic()) >= self._next:
            self._next = now + min((now - self._began) / 2, _LONGEST_PAUSE_SECONDS)
            self._look()
        return _cause(*self._seen, waits)

    def _look(self) -> None:
        pids = filter(self._is_trainers, (int(name) for name in os.listdir("/proc") if name.isdigit()))
        sizes = [(processes.own_memory_bytes(pid), pid) for pid in pids if _may_train(pid)]
        size_bytes, pid = max(sizes, default=(0, 0))
        if size_bytes > self._largest_bytes // 2:
            with contextlib.suppress(OSError):  # it has ended, or is another user's
                name, maps, command_line = (
                    Path(f"/proc/{pid}/{part}").read_text(errors="replace")
                    for part in ("comm", "maps", "cmdline")
                )
                if maps:
                    self._seen = "".join(filter(str.isprintable, name)), _files(maps), command_line[:4096]
                    self._largest_bytes = max(size_bytes, self._largest_bytes)


def _may_train(pid: int) -> bool:
    """A fork has loaded what its parent has."""
    process = processes.describe(pid)
    return process is not None and not process.is_copy and not processes.is_shell(pid)


def _files(maps: str) -> str:
    return "\n".join({line[line.index("/") :] for line in maps.splitlines() if "/" in line})


def _cause(name: str, files: str, command_line: str, waits: Waits) -> str:
    if not files or gate.OBSERVER_NAME in files:
        return ""
    if "/ld-musl-" in files or not re.search(r"/ld-(linux|\d)", files):
        how = "uses musl" if "musl" in files else "is linked statically"
        return f"its program {name} {how}, and only glibc loads what FreeRide supplies"
    if loader.LIBRARY_NAME not in files:
        return (
            f"its program {name} has not loaded what FreeRide supplies: it needs FREERIDE_AUTO_ATTACH=1 or"
            " FREERIDE_WAITS=All from the start, and FreeRide's LD_AUDIT neither changed nor cleared"
        )
    if waits is Waits.ALL:
        return f"its program {name} started without the observer, which FREERIDE_WAITS=All loads"
    python = _PYTHON.search(files)
    if python is None:
        return f"its program {name} is not Python, so it has no hook; on a GPU, all waits can be harvested"
    if (int(python[1]), int(python[2])) < (3, 10):
        return f"its Python is {python[1]}.{python[2]}, and the SDK needs 3.10 or newer"
    if flag := _isolating_flag(command_line.split("\0")[1:]):
        return f"its Python runs with {flag}, which keeps out the SDK that FreeRide supplies"
    return ""


def _isolating_flag(arguments: list[str]) -> str:
    own = itertools.takewhile(lambda argument: argument not in ("-c", "-m"), arguments)
    with contextlib.suppress(getopt.GetoptError):
        flags, _ = getopt.getopt(list(own), _PYTHON_OPTIONS)
        return next((flag for flag, _ in flags if flag in ("-I", "-E", "-S")), "")
    return ""
