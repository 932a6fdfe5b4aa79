"""Shows how far side tasks are while `freeride run` lasts, without breaking a line of the trainer's."""

import contextlib
import logging
import math
import os
import select
import stat
import time
from collections.abc import Sequence

from freeride_api.time_left import format_seconds
from freeride_cli.local.sweep import NO_DEVICE, Side, Sweep

log = logging.getLogger(__name__)

# Without an interval, lines thin out as the run gets longer.
_SHORTEST_SECONDS, _AGE_SHARE, _LONGEST_SECONDS = 5, 0.1, 300
# Make room below, open a line above the cursor's and write there, then put the cursor back in its own line.
_ABOVE_THE_CURSOR = "\x1bD\x1b[A\x1b7\x1b[L\r\x1b[m{}\x1b8\x1b[B"
_LAST_LINE_BYTES = 4096


def describe(sweep: Sweep, now: float) -> str:
    """Empty once it has ended, and while it only waits for the trainer to warm up."""
    if sweep.failure or not sweep.open or sweep.sides[0].message == NO_DEVICE:
        return ""
    fraction, seconds, completions = (
        sweep.fraction_done(),
        sweep.seconds_left(now),
        sweep.task.limits.completions,
    )
    parts = [] if fraction is None else [f"{math.floor(fraction * 100 + 1e-9)}%"]
    parts += [] if seconds is None else [f"{format_seconds(seconds)} left"]
    if completions > 1:
        parts.append(f"{len(sweep.succeeded)} of {completions} indexes done")
        parts += [f"{len(sweep.failed)} failed"] if sweep.failed else []
        parts += [f"{len(sweep.running)} running"] if sweep.running else []
    else:
        parts.append(_work(sweep.open[0]))
    if any(side.running and side.running.snapshot and side.running.snapshot.parked for side in sweep.open):
        parts.append("parked")
    elif not sweep.running:
        why = sweep.open[0].message
        parts.append("waiting for a device" if why == NO_DEVICE else f"waiting: {why}")
    return f"{sweep.task.name}: {', '.join(parts)}"


def _work(side: Side) -> str:
    steps, total = side.steps
    if total:
        return f"step {steps} of {total}"
    return f"step {steps}" if steps else f"{side.bubble_seconds:.0f} s of bubbles used"


class ProgressLines:
    """A line for each task on the standard error, from time to time. Make it before that is relayed."""

    def __init__(self, interval_seconds: float | None) -> None:
        """An interval of 0 shows nothing."""
        self._interval_seconds = interval_seconds
        self._terminal = os.dup(2) if os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb" else None
        self._is_file = stat.S_ISREG(os.fstat(2).st_mode)
        self._began_at: float | None = None
        self._shown_at = 0.0
        self._shown: list[str] = []

    def show(self, sweeps: Sequence[Sweep]) -> None:
        now = time.monotonic()
        if self._interval_seconds == 0 or not self._is_due(now):
            return
        lines = [line for sweep in sweeps if (line := describe(sweep, now))]
        if self._began_at is None:
            self._began_at, self._shown_at = (now, now) if lines else (None, 0)
        elif self._write([line for line in lines if line not in self._shown]):
            self._shown, self._shown_at = lines, now

    def _is_due(self, now: float) -> bool:
        age = now - (self._began_at or now)
        usual = min(max(age * _AGE_SHARE, _SHORTEST_SECONDS), _LONGEST_SECONDS)
        return self._began_at is None or now >= self._shown_at + (self._interval_seconds or usual)

    def _write(self, lines: Sequence[str]) -> bool:
        """False if it is not the moment."""
        if self._terminal is not None:
            return all(_insert(self._terminal, f"freeride: {line}") for line in lines)
        if lines and self._is_file and not _end_line():
            return False
        for line in lines:
            log.info("%s", line)
        return True


def _insert(terminal: int, line: str) -> bool:
    """The line that the trainer is writing, such as a progress bar, moves down whole."""
    with contextlib.suppress(OSError):  # it has hung up
        if not select.select([], [terminal], [], 0)[1]:
            return False
        width = (os.get_terminal_size(terminal).columns or 80) - 1
        text = line.encode("ascii", "replace").decode()
        rows = (text[start : start + width] for start in range(0, len(text), max(width, 1)))
        os.write(terminal, "".join(map(_ABOVE_THE_CURSOR.format, rows)).encode())
    return True


def _end_line() -> bool:
    """Whether the file that is our standard error is at a line's start. A progress bar is ended for it."""
    with contextlib.suppress(OSError), open("/proc/self/fd/2", "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _LAST_LINE_BYTES, 0))
        begun = file.read().rpartition(b"\n")[2]
        if b"\r" in begun:  # it is written whole each time
            os.write(2, b"\n")
        return not begun or b"\r" in begun
    return True
