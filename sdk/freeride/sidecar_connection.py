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


class SidecarConnection:
    """Connects to the sidecar as a trainer, and connects again whenever the sidecar restarts."""

    lost_at: float | None = None  # when this process last lost a sidecar

    def __init__(self, path: str, details: Mapping[str, Any], pages: Sequence[int]) -> None:
        self.connected = False
        self._socket: socket.socket | None = None
        self._closed = threading.Event()
        # A data loader's workers must not keep the connection open once the trainer has gone.
        os.register_at_fork(after_in_child=self._forget)
        threading.Thread(target=self._keep, args=(path, details, pages), name="freeride", daemon=True).start()

    def ring(self) -> None:
        connection = self._socket
        if connection is not None:
            try:  # noqa: SIM105 (on the trainer's path, where a context manager costs more than the send)
                connection.send(wire.DOORBELL, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            except OSError:
                pass

    def close(self) -> None:
        self._closed.set()
        connection = self._socket
        if connection is not None:
            wire.hang_up(connection)

    def _keep(self, path: str, details: Mapping[str, Any], pages: Sequence[int]) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(OSError, wire.WireError):
                connection, _ = wire.greet(path, wire.TRAINER, details, pages)
                connection.setblocking(True)
                self._socket, self.connected = connection, True
                while not self._closed.is_set() and connection.recv(wire.MAX_MESSAGE_BYTES):
                    pass
            if self.connected and not self._closed.is_set():
                SidecarConnection.lost_at = time.monotonic()
            self._forget()
            self._closed.wait(_RETRY_SECONDS)

    def _forget(self) -> None:
        connection, self._socket, self.connected = self._socket, None, False
        if connection is not None:
            connection.close()
