"""What must outlive a sidecar: where its side tasks are, why any was evicted, what memory its trainers
need, and when it was last alive.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freeride_sidecar import processes
from freeride_sidecar.groups import ProcessGroup
from freeride_sidecar.groups.cgroup import Cgroup
from freeride_sidecar.groups.tree import ProcessTree
from freeride_sidecar.lifeline import Lifeline
from freeride_sidecar.snapshot import Eviction, EvictionReason

log = logging.getLogger(__name__)

FORMAT = 1
ENDED_UNSEEN = Eviction(EvictionReason.TRAINER_ENDED, "the trainer ended while the node's sidecar was away")
_DAMAGED = (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
# Whatever an address names may be killed, so a damaged one must name nothing.
_ADDRESS = re.compile(r"tree:[1-9][0-9]{0,8}:[0-9]{1,20}|cgroup:/[^\0\ud800-\udfff]+")


@dataclass(frozen=True)
class Entry:
    owner: str
    address: str | None
    eviction: Eviction | None = None
    trainer_pids: frozenset[int] = frozenset()

    @property
    def trainer_has_ended(self) -> bool:
        return not all(map(processes.describe, self.trainer_pids))

    def group(self) -> ProcessGroup | None:
        scheme, _, place = (self.address or "").partition(":")
        if scheme == "tree":
            return ProcessTree(*map(int, place.split(":")))
        return Cgroup(Path(place)) if scheme == "cgroup" else None


@dataclass(frozen=True)
class Kept:
    """The memory of one device that is not on offer, while these processes train on it."""

    trainer_pids: frozenset[int] = frozenset()
    trainer_peak_bytes: int = 0
    other_bytes: int = 0


class Ledger:
    def __init__(self, directory: Path) -> None:
        self._heartbeat = directory / "heartbeat"
        self._tasks = directory / "tasks"
        self._tasks.mkdir(parents=True, exist_ok=True)
        self.lifeline = Lifeline(directory / "lifeline")

    def beat(self) -> None:
        self.lifeline.hold()
        with contextlib.suppress(OSError):
            self._heartbeat.touch()

    def last_beat(self) -> int | None:
        """A value that changes with each beat."""
        try:
            return self._heartbeat.stat().st_mtime_ns
        except OSError:
            return None

    def enlist_warden(self) -> None:
        self._duty = os.open(self._heartbeat.with_name("wardens"), os.O_RDWR | os.O_CREAT | os.O_CLOEXEC)
        fcntl.flock(self._duty, fcntl.LOCK_SH)

    def relieve_warden(self) -> bool:
        """Go off duty, and say whether another warden is on."""
        try:
            fcntl.flock(self._duty, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(self._duty)
        return False

    def write(self, entry: Entry) -> str:
        """Returns what went wrong, if anything did."""
        eviction = entry.eviction and {"reason": entry.eviction.reason, "message": entry.eviction.message}
        record = {
            "format": FORMAT,
            "owner": entry.owner,
            "address": entry.address,
            "eviction": eviction,
            "trainer_pids": sorted(entry.trainer_pids),
        }
        try:
            _replace(self._path(entry.owner), record)
        except OSError as error:
            log.error("cannot record side task %s for the warden: %s", entry.owner, error)
            return f"the sidecar cannot write in {self._tasks.parent}: {error.strerror}"
        return ""

    def write_kept(self, device: str, kept: Kept) -> None:
        record = {"format": FORMAT, **vars(kept), "trainer_pids": sorted(kept.trainer_pids)}
        with contextlib.suppress(OSError):  # the next sidecar will have to learn it anew
            _replace(self._kept_path(device), record)

    def read_kept(self, device: str) -> Kept:
        try:
            record = json.loads(self._kept_path(device).read_bytes())
            amounts = (
                min(max(int(record[key]), 0), 1 << 60) for key in ("trainer_peak_bytes", "other_bytes")
            )
            return Kept(_parse_pids(record), *amounts)
        except _DAMAGED:
            return Kept()

    def read(self, owner: str) -> Entry | None:
        return _parse(self._path(owner))

    def remove(self, owner: str) -> None:
        with contextlib.suppress(OSError):
            self._path(owner).unlink()

    def entries(self) -> list[Entry]:
        return [entry for entry in map(_parse, sorted(self._tasks.glob("*.json"))) if entry]

    def _path(self, owner: str) -> Path:
        return self._tasks / f"{_digest(owner)}.json"

    def _kept_path(self, device: str) -> Path:
        return self._tasks.with_name(f"device-{_digest(device)}.json")


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _replace(path: Path, record: dict[str, Any]) -> None:
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        partial.write_text(json.dumps(record))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _parse(path: Path) -> Entry | None:
    try:
        record = json.loads(path.read_bytes())
        owner, address = record["owner"], record["address"]
        if not str.isprintable(owner) or not (address is None or _ADDRESS.fullmatch(address)):
            return None
        return Entry(owner, address, _parse_eviction(record["eviction"]), _parse_pids(record))
    except _DAMAGED:
        return None


def _parse_pids(record: Any) -> frozenset[int]:
    return frozenset(pid for pid in record.get("trainer_pids", ()) if type(pid) is int)


def _parse_eviction(record: Any) -> Eviction | None:
    if record is None:
        return None
    # A later release may give a reason that this one lacks, and its task must still be found.
    reason = next((each for each in EvictionReason if each == record["reason"]), EvictionReason.SIDECAR_LOST)
    return Eviction(reason, str(record["message"]))
