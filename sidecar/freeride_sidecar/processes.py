"""What /proc says of a process."""

import contextlib
import os
import signal
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    session: int
    stopped: bool
    started_ticks: int


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def describe(pid: int) -> Process | None:
    """None once it has ended, even if nobody has reaped it."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    # A leader shows as a zombie while its other threads are still giving back the device's memory.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(pid, int(fields[1]), int(fields[3]), fields[0] in b"Tt", int(fields[19]))


def own_memory_bytes(pid: int) -> int:
    """Resident memory less mapped files, which the kernel can drop and other processes share."""
    pages = _read(pid, "statm").split()
    return (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def environment(pid: int) -> list[bytes]:
    """As the program was started, and empty if that cannot be read."""
    return _read(pid, "environ").split(b"\0")[:-1]


def threads(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def handles(pid: int, number: signal.Signals) -> bool:
    mask = _read(pid, "status").partition(b"\nSigCgt:")[2].split(maxsplit=1)
    return bool(mask) and bool(int(mask[0], 16) >> (number - 1) & 1)


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def ask_to_end(pids: frozenset[int]) -> bool:
    """SIGTERM the outermost processes that handle it, and say if there were any.

    The others would die at once, perhaps with work in flight; and a program's own workers are for it to end.
    """
    listeners = {pid for pid in pids if handles(pid, signal.SIGTERM)}
    outermost = [p.pid for p in map(describe, listeners) if p and p.parent not in listeners]
    send(outermost, signal.SIGTERM)
    return bool(outermost)
