"""What must outlive a sidecar: where its side tasks are, why any was evicted, and its trainers' memory."""

import contextlib
import hashlib
import json
import logging
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from freeride_api.states import EvictionReason
from freeride_sidecar.host import processes
from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.host.process_tree import ProcessTree
from freeride_sidecar.model import Eviction, ProcessGroup

log = logging.getLogger(__name__)

FORMAT = 1
_DAMAGED = (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
# Whatever an address names may be killed, so a damaged one must name nothing.
_ADDRESS = re.compile(r"tree:[1-9][0-9]{0,8}:[0-9]{1,20}|cgroup:/[^\0\ud800-\udfff]+")


@dataclass(frozen=True)
class Entry:
    """One side task, as the warden or the next sidecar needs to know it. Its fields are the file's keys."""

    owner: str
    address: str | None
    eviction: Eviction | None = None
    trainer_pids: frozenset[int] = frozenset()
    shared: bool = False  # a trainer is a client of its MPS server
    device: str = ""
    parked: Eviction | None = None  # why its memory is on the host, or on its way
    backed_pids: frozenset[int] = frozenset()  # whose gates can park, and will call the next sidecar

    @property
    def trainer_has_ended(self) -> bool:
        return not all(map(processes.describe, self.trainer_pids))

    def group(self) -> ProcessGroup | None:
        scheme, _, place = (self.address or "").partition(":")
        if scheme == "tree":
            return ProcessTree(*map(int, place.split(":")))
        return Cgroup(Path(place)) if scheme == "cgroup" else None


@dataclass(frozen=True)
class TrainerMemory:
    """The memory of one device that is not on offer, while these processes train on it."""

    trainer_pids: frozenset[int] = frozenset()
    trainer_peak_bytes: int = 0
    other_bytes: int = 0


class Ledger:
    """A folder of small JSON files, each replaced whole. A damaged one reads as missing."""

    def __init__(self, directory: Path) -> None:
        self._tasks = directory / "tasks"
        self._tasks.mkdir(parents=True, exist_ok=True)

    def write(self, entry: Entry) -> str:
        """Stores the entry, and returns what went wrong, if anything did."""
        try:
            _replace(self._path(entry.owner), entry)
        except OSError as error:
            log.error("cannot record side task %s for the warden: %s", entry.owner, error)
            return f"the sidecar cannot write in {self._tasks.parent}: {error.strerror}"
        return ""

    def write_memory(self, device: str, memory: TrainerMemory) -> None:
        with contextlib.suppress(OSError):  # the next sidecar will have to learn it anew
            _replace(self._memory_path(device), memory)

    def read_memory(self, device: str) -> TrainerMemory:
        try:
            record = json.loads(self._memory_path(device).read_bytes())
            amounts = (
                min(max(int(record[key]), 0), 1 << 60) for key in ("trainer_peak_bytes", "other_bytes")
            )
            return TrainerMemory(_parse_pids(record), *amounts)
        except _DAMAGED:
            return TrainerMemory()

    def read(self, owner: str) -> Entry | None:
        return _parse(self._path(owner))

    def remove(self, owner: str) -> None:
        with contextlib.suppress(OSError):
            self._path(owner).unlink()

    def entries(self) -> list[Entry]:
        return [entry for entry in map(_parse, sorted(self._tasks.glob("*.json"))) if entry]

    def _path(self, owner: str) -> Path:
        return self._tasks / f"{_digest(owner)}.json"

    def _memory_path(self, device: str) -> Path:
        return self._tasks.with_name(f"device-{_digest(device)}.json")


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _replace(path: Path, value: Entry | TrainerMemory) -> None:
    record = {"format": FORMAT, **asdict(value)}
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        partial.write_text(json.dumps(record, default=sorted))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _parse(path: Path) -> Entry | None:
    try:
        record = json.loads(path.read_bytes())
        owner, address = record["owner"], record["address"]
        if not str.isprintable(owner) or not (address is None or _ADDRESS.fullmatch(address)):
            return None
        eviction = None if record["eviction"] is None else _parse_eviction(record["eviction"])
        parked = None if record.get("parked") is None else _parse_eviction(record["parked"])
        place = str(record.get("device", "")), parked, _parse_pids(record, "backed_pids")
        return Entry(owner, address, eviction, _parse_pids(record), record.get("shared") is True, *place)
    except _DAMAGED:
        return None


def _parse_pids(record: Any, key: str = "trainer_pids") -> frozenset[int]:
    return frozenset(pid for pid in record.get(key, ()) if type(pid) is int)


def _parse_eviction(record: Any) -> Eviction:
    # A later release may give a reason that this one lacks, and its task must still be found.
    reason = next((each for each in EvictionReason if each == record["reason"]), EvictionReason.SIDECAR_LOST)
    return Eviction(reason, str(record["message"]))
