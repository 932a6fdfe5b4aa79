"""Having the device to oneself for a while."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from freeride import cuda, wire
from freeride.sidecar_connection import SidecarConnection
from freeride.signals import device_details

log = logging.getLogger("freeride")

# By then the warden has evicted the side tasks of a sidecar that did not come back.
_ABSENCE_SECONDS = 35


@contextmanager
def exclusive(timeout: float = 10) -> Iterator[None]:
    """Park or evict this device's side tasks, and keep new ones off it until the block ends.

    For work that needs more memory than training does, such as evaluation. A parked task keeps its CUDA
    context, about 0.6Gi, on the GPU. After `timeout` seconds it warns and goes on.
    """
    connection = _ask(timeout)
    try:
        yield
    finally:
        if connection is not None:
            wire.hang_up(connection)
            connection.close()


def _ask(timeout: float) -> socket.socket | None:
    path = wire.trainer_socket_path()
    if path is None:
        return None
    try:
        details = {**device_details(cuda.current_gpu()), "timeout_seconds": timeout}
        return _greet(path, details, time.monotonic() + timeout)
    except Exception as error:
        log.warning("FreeRide could not confirm that the device is free of side tasks (%s); going on", error)
        return None


def _greet(path: str, details: dict[str, Any], give_up_at: float) -> socket.socket:
    """A sidecar that has only just gone is worth waiting for: its side tasks still hold their memory."""
    while True:
        try:
            return wire.greet(path, wire.EXCLUSIVE, details, timeout=give_up_at - time.monotonic())[0]
        except (OSError, wire.WireError):
            lost_at, retry_at = SidecarConnection.lost_at, time.monotonic() + 0.1
            if lost_at is None or retry_at > min(give_up_at, lost_at + _ABSENCE_SECONDS):
                raise
        time.sleep(0.1)
