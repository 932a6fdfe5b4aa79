"""Outlives the sidecar. While that is away it freezes the side tasks, which would run unchecked, and
in the end evicts them, since they hold memory unwatched.
"""

import argparse
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from freeride_sidecar import ending, shutdown
from freeride_sidecar.devices import driver
from freeride_sidecar.groups.cgroup import Cgroup
from freeride_sidecar.ledger import ENDED_UNSEEN, Entry, Ledger
from freeride_sidecar.mps import MpsControl
from freeride_sidecar.mps_pipes import MpsPipes
from freeride_sidecar.snapshot import Eviction, EvictionReason

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30.0
# Several of the sidecar's heartbeats.
_SILENCE_SECONDS = 2.0
_LOST = Eviction(EvictionReason.SIDECAR_LOST, "the node's sidecar stayed away")


def freeze_all(ledger: Ledger) -> None:
    """A sidecar that returns thaws them again."""
    for entry in ledger.entries():
        group = entry.group()
        if group is not None and group.pids():
            log.warning("the sidecar is away: freezing side task %s", entry.owner)
            try:
                group.freeze()
            except OSError as error:
                log.error("cannot freeze side task %s: %s", entry.owner, error)


def evict_all(ledger: Ledger, release: Callable[[frozenset[int]], bool]) -> None:
    for entry in ledger.entries():
        _evict(ledger, entry, _LOST, release)


def _evict(
    ledger: Ledger, entry: Entry, eviction: Eviction, release: Callable[[frozenset[int]], bool]
) -> None:
    group = entry.group()
    if group is not None and group.pids():
        log.warning("evicting side task %s: %s", entry.owner, eviction.message)
        ledger.write(replace(entry, eviction=entry.eviction or eviction))
        ending.end(group, release, patience_seconds=10)


def watch(
    ledger: Ledger,
    release: Callable[[frozenset[int]], bool],
    patience_seconds: float,
    stopping: threading.Event,
    once: bool = False,
) -> bool:
    """Until `stopping` is set, or with `once` the first absence. Returns whether the sidecar was away."""
    ledger.lifeline.watch()
    ledger.enlist_warden()
    beat, heard_at, away = ledger.last_beat(), time.monotonic(), False
    while not stopping.is_set():
        died = ledger.lifeline.await_break(0.2)
        if (latest := ledger.last_beat()) != beat:
            beat, heard_at, away = latest, time.monotonic(), False
        silence_seconds = time.monotonic() - heard_at
        if died or (not away and silence_seconds > _SILENCE_SECONDS):
            away = True
            freeze_all(ledger)
        if silence_seconds > patience_seconds:
            evict_all(ledger, release)
            if once:
                return True
        elif away:
            # The device may go to anybody now, or the trainer start again and need all of its memory.
            for entry in ledger.entries():
                if entry.trainer_has_ended:
                    _evict(ledger, entry, ENDED_UNSEEN, release)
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
    parser.add_argument("--driver-root", help="in a pod: use the node's driver, and look here first")
    parser.add_argument("--patience", type=float, default=PATIENCE_SECONDS, help="seconds to wait for it")
    parser.add_argument(
        "--once", action="store_true", help="it will not return: then also quit MPS, and exit"
    )
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="freeride warden: %(message)s")
    stopping = shutdown.on_signal()

    def release(pids: frozenset[int]) -> bool:
        if arguments.driver_root is not None:
            driver.adopt(arguments.driver_root)
        return not arguments.mps_pipe_dir or MpsPipes(arguments.mps_pipe_dir).release(pids)

    ledger = Ledger(arguments.state_dir)
    away = watch(ledger, release, arguments.patience, stopping, arguments.once)
    if away and arguments.once:
        for group in (entry.group() for entry in ledger.entries()):
            if isinstance(group, Cgroup):
                group.remove()
        if arguments.mps_pipe_dir:
            MpsControl(arguments.mps_pipe_dir).ask("quit")


if __name__ == "__main__":
    main()
