"""The warden's socket, at which a trainer gets its memory back while the sidecar does not answer."""

import logging
import select
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from freeride import wire
from freeride_sidecar.ipc.server import Connection, Server
from freeride_sidecar.recovery.ledger import Entry, Ledger

log = logging.getLogger(__name__)

_RETURN_SECONDS = 3.0  # for the driver to take back a killed task's memory
_PAUSE_SECONDS = 0.02


class RecallListener(threading.Thread):
    """Only a sidecar can park, so this kills the caller's side tasks, one for each question."""

    def __init__(self, sidecar_socket: Path, ledger: Ledger, evict: Callable[[Entry], None]) -> None:
        super().__init__(name="recalls", daemon=True)
        self._path = Path(f"{sidecar_socket}{wire.WARDEN_SUFFIX}")
        self._ledger, self._evict = ledger, evict
        self._killed_at: dict[int, float] = {}  # by the trainer's pid

    def run(self) -> None:
        try:
            server = Server(self._path, self._identify, self._greet)
        except OSError as error:
            log.error("cannot listen for trainers at %s: %s", self._path, error)
            return
        while True:
            select.select([server], [], [], 1)
            server.serve(time.monotonic_ns())
            server.drop_silent(time.monotonic_ns())

    def _identify(self, pid: int) -> str | None:
        now = time.monotonic()
        self._killed_at = {each: at for each, at in self._killed_at.items() if now - at < _RETURN_SECONDS}
        known = pid in self._killed_at or any(pid in entry.trainer_pids for entry in self._ledger.entries())
        return f"trainer-{pid}" if known else None

    def _greet(self, client: Connection, hello: dict[str, Any], _: Sequence[int], now_ns: int) -> None:
        if hello.get("role") != wire.RECALL or "bytes" not in hello:
            raise wire.WireError("the warden only takes memory back")
        beside = [
            entry
            for entry in self._ledger.entries()
            if client.pid in entry.trainer_pids and entry.device in ("", hello.get("gpu"))
            if (group := entry.group()) and group.pids()
        ]
        if beside:
            self._evict(min(beside, key=lambda entry: entry.parked is not None))
            self._killed_at[client.pid] = time.monotonic()
        time.sleep(_PAUSE_SECONDS)
        client.answer(details={"next": wire.WAIT if client.pid in self._killed_at else wire.GIVE_UP})
