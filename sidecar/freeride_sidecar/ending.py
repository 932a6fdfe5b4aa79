"""Kills a side task in the order that is safe for the device's other users. This blocks."""

import contextlib
import logging
import time
from collections.abc import Callable

from freeride_sidecar.groups import ProcessGroup

log = logging.getLogger(__name__)


def end(
    group: ProcessGroup,
    release: Callable[[frozenset[int]], bool],
    drained: Callable[[], bool] = lambda: False,
    patience_seconds: float = 60,
) -> bool:
    """Thaw, release, kill. False if processes are left, in which case they are frozen."""
    give_up_at = time.monotonic() + patience_seconds
    safe = False
    while pids := group.pids():
        if not safe:
            with contextlib.suppress(OSError):
                group.thaw()
            safe = release(pids) or drained()
        if safe:
            group.kill()
        else:
            log.warning("MPS has not let go of %s; it stays frozen until the next try", group.address)
            group.freeze()
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.005 if safe else 1)
    return True
