"""What /proc says of a process."""

import contextlib
import os
import re
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_PF_FORKNOEXEC = 0x40
_SHELLS = {b"sh", b"ash", b"bash", b"dash", b"ksh", b"mksh", b"zsh"}


@dataclass(frozen=True)
class Process:
    """One live process."""

    pid: int
    parent: int
    session: int
    stopped: bool
    started_ticks: int
    group: int
    is_copy: bool  # forked, and still running its parent's program


def _read(pid: int, name: str) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def describe(pid: int) -> Process | None:
    """None once it has ended, even if nobody has reaped it."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    # A leader shows as a zombie while its other threads are still giving back the device's memory.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    parent, group, session = map(int, fields[1:4])
    is_copy = bool(int(fields[6]) & _PF_FORKNOEXEC)
    return Process(pid, parent, session, fields[0] in b"Tt", int(fields[19]), group, is_copy)


def children(pid: int) -> list[Process]:
    return [process for process in map(describe, _numbers("/proc")) if process and process.parent == pid]


def ancestors(pid: int) -> Iterator[int]:
    """Its parent, that one's parent, and so on."""
    while (process := describe(pid)) and (pid := process.parent):
        yield pid


def is_shell(pid: int) -> bool:
    """Also true of a shell script, whose first argument the kernel makes its interpreter."""
    return os.path.basename(_read(pid, "cmdline").partition(b"\0")[0]) in _SHELLS


def pipe(pid: int, descriptor: int) -> str:
    """A name like `pipe:[123]`. Empty if that descriptor is no pipe."""
    target = _open_file(pid, descriptor)
    return target if target.startswith("pipe:") else ""


def reads_a_pipeline(pid: int, parent: int) -> bool:
    """As `tee` does in `train | tee log`."""
    return pipe(pid, 0) not in ("", pipe(parent, 0))


def has_gpu_open(pid: int) -> bool:
    return any(_open_file(pid, each).startswith("/dev/nvidia") for each in _numbers(f"/proc/{pid}/fd"))


def memory_files(pid: int, prefix: str) -> set[str]:
    """The names of its open memfds that begin so."""
    targets = (_open_file(pid, each) for each in _numbers(f"/proc/{pid}/fd"))
    return {target for target in targets if target.startswith(f"/memfd:{prefix}")}


def _open_file(pid: int, descriptor: int) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def _numbers(folder: str) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    return []


def own_memory_bytes(pid: int) -> int:
    """Resident memory less mapped files, which the kernel can drop and other processes share.

    A fork, such as a loader's worker, counts only what it no longer shares with its parent, if the kernel
    tells us that: it does not for another user's process.
    """
    is_copy = (process := describe(pid)) and process.is_copy
    if is_copy and (private := re.search(rb"Private_Dirty: *([0-9]+) kB", _read(pid, "smaps_rollup"))):
        return int(private[1]) << 10
    pages = _read(pid, "statm").split()
    return (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def cpu_ns(pid: int) -> int:
    """The CPU time of its threads, and of the children that it has reaped."""
    ticks = sum(map(int, _read(pid, "stat").rpartition(b")")[2].split()[11:15]))
    return ticks * 1_000_000_000 // os.sysconf("SC_CLK_TCK")


def environment(pid: int) -> list[bytes]:
    """As the program was started, and empty if that cannot be read."""
    return _read(pid, "environ").split(b"\0")[:-1]


def threads(pid: int) -> list[int]:
    return _numbers(f"/proc/{pid}/task")


def handles(pid: int, number: int) -> bool:
    return number in _signals(pid, b"SigCgt")


def traps(pid: int, number: int) -> bool:
    """Whether it has plans for a signal. For a mere trap on EXIT, bash catches all that would kill it."""
    caught = _signals(pid, b"SigCgt")
    return number in caught and not (signal.SIGVTALRM in caught and is_shell(pid))


def ignores(pid: int, number: int) -> bool:
    return number in _signals(pid, b"SigIgn")


def pending_signals(pid: int) -> set[int]:
    return _signals(pid, b"ShdPnd")


def _signals(pid: int, field: bytes) -> set[int]:
    words = _read(pid, "status").partition(b"\n" + field + b":")[2].split(maxsplit=1)
    mask = int(words[0], 16) if words else 0
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def send(pids: Iterable[int], number: int) -> None:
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
