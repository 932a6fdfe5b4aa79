"""Outlives the sidecar, and evicts its side tasks if it stays away: they would hold memory unwatched."""

import argparse
import logging
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from freeride_sidecar import ending
from freeride_sidecar.groups.cgroup import Cgroup
from freeride_sidecar.ledger import Ledger
from freeride_sidecar.mps import MpsControl
from freeride_sidecar.snapshot import Eviction, EvictionReason

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30.0
# Several of the sidecar's heartbeats.
_SILENCE_SECONDS = 2.0


def evict_all(ledger: Ledger, release: Callable[[frozenset[int]], bool]) -> None:
    for entry in ledger.entries():
        group = entry.group()
        if group is not None and group.pids():
            log.warning("the sidecar is away: evicting side task %s", entry.owner)
            lost = Eviction(EvictionReason.SIDECAR_LOST, "the node's sidecar stayed away")
            ledger.write(replace(entry, eviction=entry.eviction or lost))
            ending.end(group, release, patience_seconds=10)


def watch(
    ledger: Ledger,
    release: Callable[[frozenset[int]], bool],
    patience_seconds: float,
    stopping: threading.Event,
    once: bool = False,
) -> bool:
    """Until `stopping` is set, or with `once` the first absence. Returns whether the sidecar was away."""
    ledger.enlist_warden()
    beat, heard_at = ledger.last_beat(), time.monotonic()
    while not stopping.wait(0.2):
        if (latest := ledger.last_beat()) != beat:
            beat, heard_at = latest, time.monotonic()
        elif time.monotonic() - heard_at > patience_seconds:
            evict_all(ledger, release)
            if once:
                return True
    if ledger.relieve_warden():
        return False
    # We are going too: unless the sidecar shows itself, nobody would be left.
    beat, give_up_at = ledger.last_beat(), time.monotonic() + _SILENCE_SECONDS
    while ledger.entries() and ledger.last_beat() == beat:
        if time.monotonic() > give_up_at:
            evict_all(ledger, release)
            return True
        time.sleep(0.05)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state-dir", type=Path, required=True, help="the sidecar's state folder")
    parser.add_argument("--mps-pipe-dir", type=Path, help="where MPS listens, on the nvidia back end")
    parser.add_argument("--patience", type=float, default=PATIENCE_SECONDS, help="seconds to wait for it")
    parser.add_argument(
        "--once", action="store_true", help="it will not return: then also quit MPS, and exit"
    )
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="freeride warden: %(message)s")
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())

    ledger = Ledger(arguments.state_dir)
    mps = arguments.mps_pipe_dir and MpsControl(arguments.mps_pipe_dir)
    away = watch(ledger, mps.release if mps else lambda _: True, arguments.patience, stopping, arguments.once)
    if away and arguments.once:
        for group in (entry.group() for entry in ledger.entries()):
            if isinstance(group, Cgroup):
                group.remove()
        if mps:
            mps.ask("quit")


if __name__ == "__main__":
    main()
