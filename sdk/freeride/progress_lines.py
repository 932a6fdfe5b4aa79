"""A loop's progress as lines of its log, for a pod that has a device of its own, and so no sidecar."""

import contextlib
import math
import os
import time

INTERVAL_VARIABLE = "FREERIDE_PROGRESS_INTERVAL"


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

    def due(self) -> bool:
        interval_seconds = self._interval_seconds
        return interval_seconds is not None and time.monotonic() - self._written_at >= interval_seconds

    def write(self, steps: int, total: int, saved: int, loaded: int) -> None:
        line = f"FreeRide: progress steps={steps} total={total} saved={saved} loaded={loaded}\n"
        if self._interval_seconds is not None and line != self._latest:
            self._latest, self._written_at = line, time.monotonic()
            # Past `sys.stderr` and `logging`, which the program may have sent elsewhere.
            with contextlib.suppress(OSError):
                os.write(2, line.encode())
