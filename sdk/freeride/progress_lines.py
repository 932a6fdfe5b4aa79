"""A loop's progress as lines of its log, for a pod that has a device of its own, and so no socket."""

import atexit
import contextlib
import logging
import math
import os
import stat
import sys
import time

INTERVAL_VARIABLE = "FREERIDE_PROGRESS_INTERVAL"
PROCESS_VARIABLE = "FREERIDE_LOG_PROCESS"
MARK = "freeride-loop-"  # of a memfd, by which the node's sidecar finds the loops that it must tell to leave
_DRAIN_SECONDS = 0.1  # for the runtime to log the output, which comes through another pipe

log = logging.getLogger("freeride")


class ProgressLines:
    """Silent unless `INTERVAL_VARIABLE` is set. The operator reads these lines, so their form is fixed."""

    def __init__(self) -> None:
        interval = os.environ.get(INTERVAL_VARIABLE)
        try:
            self._interval_seconds = float(interval) if interval else None
        except ValueError:
            raise ValueError(f"{INTERVAL_VARIABLE} is {interval!r}; give a number of seconds") from None
        self._written_at = -math.inf
        self._latest = ""
        self._mark: int | None = None
        self._warned = False

    def open(self) -> None:
        if self._interval_seconds is not None:
            with contextlib.suppress(OSError, AttributeError):  # some builds of Python have no memfd
                self._mark = os.memfd_create(f"{MARK}{os.getpid()}")

    def close(self) -> None:
        if self._mark is not None:
            with contextlib.suppress(OSError):
                os.close(self._mark)
            self._mark = None

    def due(self) -> bool:
        interval_seconds = self._interval_seconds
        return interval_seconds is not None and time.monotonic() - self._written_at >= interval_seconds

    def write(self, steps: int, total: int, saved: int, loaded: int) -> None:
        line = f"FreeRide: progress steps={steps} total={total} saved={saved} loaded={loaded}\n"
        if self._interval_seconds is not None and line != self._latest:
            self._latest, self._written_at = line, time.monotonic()
            # Past `sys.stderr` and `logging`, which the program may have sent elsewhere.
            with contextlib.suppress(OSError):
                self._send(line.encode())

    def repeat_at_exit(self) -> None:
        """Only the last 2,048 bytes of a log outlive its pod, and a program may print more as it leaves."""
        if self._latest:
            atexit.register(self._repeat, os.getpid())

    def _repeat(self, pid: int) -> None:
        if os.getpid() == pid and os.environ.get(INTERVAL_VARIABLE):
            with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, or replaced
                sys.stdout.flush()
            time.sleep(_DRAIN_SECONDS)
            with contextlib.suppress(OSError):
                self._send(self._latest.encode())

    def _send(self, line: bytes) -> None:
        process = os.environ.get(PROCESS_VARIABLE)
        if process and any(_write_stream(f"/proc/{process}/fd/{number}", line) for number in (2, 1)):
            return
        if process and not self._warned and not _is_stream(2):
            self._warned = True
            log.warning("FreeRide: no progress is shown, since the container's output is redirected; use tee")
        os.write(2, line)


def _is_stream(file: str | int) -> bool:
    """A container's log is a pipe or a terminal."""
    found = os.stat(file)
    is_terminal = stat.S_ISCHR(found.st_mode) and found.st_rdev != os.stat(os.devnull).st_rdev
    return stat.S_ISFIFO(found.st_mode) or is_terminal


def _write_stream(path: str, line: bytes) -> bool:
    with contextlib.suppress(OSError):
        if _is_stream(path):
            # A blocking open would wait for ever on a pipe that nobody reads.
            with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY), "wb", buffering=0) as stream:
                os.set_blocking(stream.fileno(), True)
                stream.write(line)
            return True
    return False
