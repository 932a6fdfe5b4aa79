"""Having the device to oneself for a while."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from freeride import cuda, wire
from freeride.signals import device_details

log = logging.getLogger("freeride")


@contextmanager
def exclusive(timeout: float = 10) -> Iterator[None]:
    """Evict this device's side tasks, and keep new ones off it until the block ends.

    For work that needs more memory than training does, such as evaluation. After `timeout` seconds it
    warns and goes on.
    """
    link = _ask(timeout)
    try:
        yield
    finally:
        if link is not None:
            link.close()


def _ask(timeout: float) -> socket.socket | None:
    path = wire.trainer_socket_path()
    if path is None:
        return None
    try:
        details = {**device_details(cuda.current_gpu()), "timeout_seconds": timeout}
        return wire.greet(path, wire.EXCLUSIVE, details, timeout=max(timeout, 0.001))[0]
    except Exception as error:
        log.warning("FreeRide could not confirm that the device is free of side tasks (%s); going on", error)
        return None
