"""Kills a side task in the order that is safe for the device's other users."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Container

from freeride_sidecar.grace import hold_parents
from freeride_sidecar.groups import ProcessGroup
from freeride_sidecar.ledger import Entry, Ledger

log = logging.getLogger(__name__)


def end(
    group: ProcessGroup,
    release: Callable[[frozenset[int]], bool],
    drained: Callable[[], bool] = lambda: False,
    patience_seconds: float = 60,
) -> bool:
    """Thaw, release, kill. This blocks. False if processes are left, in which case they are frozen."""
    give_up_at = time.monotonic() + patience_seconds
    safe = False
    while pids := group.pids():
        if not safe:
            hold_parents(group)
            with contextlib.suppress(OSError):
                group.thaw()
            safe = release(pids) or drained()
        if safe:
            group.kill()
        else:
            log.warning("MPS has not let go of %s; it stays frozen until the next try", group.address)
            with contextlib.suppress(OSError):
                group.freeze()
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.005 if safe else 1)
    return True


def end_orphans(ledger: Ledger, wanted: Container[str], release: Callable[[frozenset[int]], bool]) -> None:
    """Side tasks of an earlier sidecar that nobody wants any more may still be frozen."""

    def end_orphan(entry: Entry) -> None:
        while (group := entry.group()) and not end(group, release):
            pass
        ledger.remove(entry.owner)  # only now: until it has ended, the warden must be able to find it

    for entry in ledger.entries():
        if entry.owner not in wanted:
            threading.Thread(target=end_orphan, args=(entry,), name="ending", daemon=True).start()
