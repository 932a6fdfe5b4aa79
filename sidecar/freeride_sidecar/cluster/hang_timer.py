"""Has the kernel kill a device plugin that has stopped running, so that the kubelet starts another.

A liveness probe cannot. The kubelet waits for a plugin's Allocate without a timeout, and meanwhile starts
no pod and acts on no probe: one trainer that asked a stopped plugin for the link would halt the node.
"""

import ctypes
import os
import signal
import threading
import time
from functools import partial

# Short enough for the next sidecar to adopt the side tasks before the warden evicts them.
_HUNG_SECONDS = 10
_SIGEV_SIGNAL = 0


class _Event(ctypes.Structure):
    """C's `struct sigevent`."""

    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("padding", ctypes.c_byte * 64),
    )


def arm(seconds: int = _HUNG_SECONDS) -> None:
    """From now on a kernel timer sends this process SIGKILL if its threads stop running for this long."""
    library, timer = ctypes.CDLL("librt.so.1", use_errno=True), ctypes.c_void_p()
    event = _Event(signal=signal.SIGKILL, notify=_SIGEV_SIGNAL)
    setting = (ctypes.c_long * 4)(0, 0, seconds, 0)  # two timespecs: no interval, and the time left
    restart = partial(library.timer_settime, timer, 0, setting, None)
    if library.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(timer)) or restart():
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def keep_restarting() -> None:
        while True:
            time.sleep(1)
            restart()

    threading.Thread(target=keep_restarting, name="alive", daemon=True).start()
