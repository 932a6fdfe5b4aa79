"""Says how far side tasks are while `freeride run` lasts."""

import logging
import math
import time
from collections.abc import Sequence

from freeride_api.time_left import format_seconds
from freeride_cli.local.sweep import NO_DEVICE, Side, Sweep

log = logging.getLogger(__name__)

# Without an interval, lines thin out as the run gets longer.
_SHORTEST_SECONDS, _AGE_SHARE, _LONGEST_SECONDS = 5, 0.1, 300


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
    """A line for each task in our log, from time to time."""

    def __init__(self, interval_seconds: float | None) -> None:
        """An interval of 0 shows nothing."""
        self._interval_seconds = interval_seconds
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
            return
        for line in lines:
            if line not in self._shown:
                log.info("%s", line)
        self._shown, self._shown_at = lines, now

    def _is_due(self, now: float) -> bool:
        age = now - (self._began_at or now)
        usual = min(max(age * _AGE_SHARE, _SHORTEST_SECONDS), _LONGEST_SECONDS)
        return self._began_at is None or now >= self._shown_at + (self._interval_seconds or usual)
