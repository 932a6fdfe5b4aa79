"""What must outlive a sidecar: where its side tasks are, why any was evicted, and when it was last alive."""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from freeride_sidecar.groups import ProcessGroup
from freeride_sidecar.groups.cgroup import Cgroup
from freeride_sidecar.groups.tree import ProcessTree
from freeride_sidecar.snapshot import Eviction, EvictionReason

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    owner: str
    address: str | None
    eviction: Eviction | None = None

    def group(self) -> ProcessGroup | None:
        scheme, _, place = (self.address or "").partition(":")
        if scheme == "tree":
            return ProcessTree(*map(int, place.split(":")))
        return Cgroup(Path(place)) if scheme == "cgroup" else None


class Ledger:
    def __init__(self, directory: Path) -> None:
        self._heartbeat = directory / "heartbeat"
        self._tasks = directory / "tasks"
        self._tasks.mkdir(parents=True, exist_ok=True)

    def beat(self) -> None:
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

    def write(self, entry: Entry) -> None:
        eviction = entry.eviction and {"reason": entry.eviction.reason, "message": entry.eviction.message}
        record = {"format": FORMAT, "owner": entry.owner, "address": entry.address, "eviction": eviction}
        partial = self._path(entry.owner).with_suffix(f".{os.getpid()}")
        try:
            partial.write_text(json.dumps(record))
            partial.replace(self._path(entry.owner))
        except OSError as error:
            log.error("cannot record side task %s for the warden: %s", entry.owner, error)

    def read(self, owner: str) -> Entry | None:
        return _parse(self._path(owner))

    def remove(self, owner: str) -> None:
        with contextlib.suppress(OSError):
            self._path(owner).unlink()

    def entries(self) -> list[Entry]:
        return [entry for entry in map(_parse, sorted(self._tasks.glob("*.json"))) if entry]

    def _path(self, owner: str) -> Path:
        return self._tasks / f"{hashlib.sha256(owner.encode()).hexdigest()[:32]}.json"


def _parse(path: Path) -> Entry | None:
    try:
        record = json.loads(path.read_text())
        eviction = record["eviction"]
        if eviction is not None:
            eviction = Eviction(EvictionReason(eviction["reason"]), eviction["message"])
        return Entry(record["owner"], record["address"], eviction)
    except (OSError, ValueError, KeyError, TypeError):
        return None
