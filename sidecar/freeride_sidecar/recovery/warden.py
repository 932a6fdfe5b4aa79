"""The warden, a process that outlives the sidecar, and the ending of tasks that no sidecar knows."""

import logging
import threading
import time
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from freeride_sidecar.host.ending import Facts, Release, end, thaw_if_empty
from freeride_sidecar.recovery.heartbeat import Heartbeat
from freeride_sidecar.recovery.ledger import Entry, Ledger
from freeride_sidecar.recovery.recalls import RecallListener
from freeride_sidecar.scheduling.evictions import ENDED_UNSEEN, RECALLED_UNSEEN, SIDECAR_LOST, Verdict

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30.0
# Several of the sidecar's heartbeats.
_SILENCE_SECONDS = 2.0


def freeze_all(ledger: Ledger) -> None:
    """Freezes every side task, which would run unchecked. A sidecar that returns thaws them."""
    for entry in ledger.entries():
        group = entry.group()
        if group is not None and group.pids():
            log.warning("the sidecar is away: freezing side task %s", entry.owner)
            try:
                group.freeze()
            except OSError as error:
                log.error("cannot freeze side task %s: %s", entry.owner, error)


def _evict(ledger: Ledger, entry: Entry, verdict: Verdict, release: Release) -> None:
    group = entry.group()
    if group is not None and group.pids():
        log.warning("evicting side task %s: %s", entry.owner, verdict.message)
        ledger.write(replace(entry, eviction=entry.eviction or verdict.eviction))
        end(group, release, Facts(shared=entry.shared and not entry.trainer_has_ended), patience_seconds=10)
    elif group is not None:
        thaw_if_empty(group)


def take_recalls(state_dir: Path, release: Release, sidecar_socket: Path) -> None:
    """From now on, kills side tasks for a trainer that asks for their memory."""
    ledger = Ledger(state_dir)
    RecallListener(
        sidecar_socket, ledger, lambda entry: _evict(ledger, entry, RECALLED_UNSEEN, release)
    ).start()


def watch(
    state_dir: Path,
    release: Release,
    patience_seconds: float,
    stopping: threading.Event,
    once: bool = False,
) -> bool:
    """Watches until `stopping`, or with `once` the first absence. Returns whether the sidecar was away."""
    ledger, heartbeat = Ledger(state_dir), Heartbeat(state_dir)
    heartbeat.listen()
    beat, heard_at, away = heartbeat.last_beat(), time.monotonic(), False
    while not stopping.is_set():
        died = heartbeat.await_death(0.2)
        if (latest := heartbeat.last_beat()) != beat:
            beat, heard_at, away = latest, time.monotonic(), False
        silence_seconds = time.monotonic() - heard_at
        if died or (not away and silence_seconds > _SILENCE_SECONDS):
            away = True
            freeze_all(ledger)
        if silence_seconds > patience_seconds:
            for entry in ledger.entries():
                _evict(ledger, entry, SIDECAR_LOST, release)
            if once:
                return True
        elif away:
            for entry in ledger.entries():
                # The device may go to anybody now, or the trainer start again and need all of its memory.
                if entry.trainer_has_ended:
                    _evict(ledger, entry, ENDED_UNSEEN, release)
                elif group := entry.group():
                    thaw_if_empty(group)
    if heartbeat.hand_over():
        return False
    # We are going too: unless the sidecar shows itself, nobody would be left.
    beat, give_up_at = heartbeat.last_beat(), time.monotonic() + _SILENCE_SECONDS
    while ledger.entries() and heartbeat.last_beat() == beat:
        if time.monotonic() > give_up_at:
            for entry in ledger.entries():
                _evict(ledger, entry, SIDECAR_LOST, release)
            return True
        time.sleep(0.05)
    return False


def end_orphans(ledger: Ledger, wanted: Container[str], release: Release) -> None:
    """Kills, in the background, an earlier sidecar's tasks that are not `wanted`, and may be frozen."""

    def end_orphan(entry: Entry) -> None:
        while (group := entry.group()) and not end(group, release, Facts(shared=entry.shared)):
            pass
        ledger.remove(entry.owner)  # only now: until it has ended, the warden must be able to find it

    for entry in ledger.entries():
        if entry.owner not in wanted:
            threading.Thread(target=end_orphan, args=(entry,), name="ending", daemon=True).start()
