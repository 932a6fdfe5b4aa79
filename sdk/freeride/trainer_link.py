"""A trainer's connection to the sidecar, kept by a background thread so that training never waits on it."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from freeride import wire

_RETRY_SECONDS = 0.5


class TrainerLink:
    lost_at: float | None = None  # when this process last lost a sidecar

    def __init__(self, path: str, details: Mapping[str, Any], pages: Sequence[int]) -> None:
        self.connected = False
        self._socket: socket.socket | None = None
        self._closed = threading.Event()
        # A data loader's workers must not keep the link open once the trainer has gone.
        os.register_at_fork(after_in_child=self._forget)
        threading.Thread(target=self._keep, args=(path, details, pages), name="freeride", daemon=True).start()

    def ring(self) -> None:
        link = self._socket
        if link is not None:
            try:  # noqa: SIM105 (on the trainer's path, where a context manager costs more than the send)
                link.send(wire.DOORBELL, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            except OSError:
                pass

    def close(self) -> None:
        self._closed.set()
        link = self._socket
        if link is not None:
            wire.hang_up(link)

    def _keep(self, path: str, details: Mapping[str, Any], pages: Sequence[int]) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(OSError, wire.WireError):
                link, _ = wire.greet(path, wire.TRAINER, details, pages)
                link.setblocking(True)
                self._socket, self.connected = link, True
                while not self._closed.is_set() and link.recv(wire.MAX_MESSAGE_BYTES):
                    pass
            if self.connected and not self._closed.is_set():
                TrainerLink.lost_at = time.monotonic()
            self._forget()
            self._closed.wait(_RETRY_SECONDS)

    def _forget(self) -> None:
        link, self._socket, self.connected = self._socket, None, False
        if link is not None:
            link.close()
