"""Has the kernel kill a device plugin that has stopped running, so that the kubelet starts another.

A liveness probe cannot. The kubelet waits for a plugin's Allocate without a timeout, and meanwhile starts
no pod and acts on no probe: one trainer that asked a stopped plugin for the link would halt the node.
"""

import ctypes
import os
import signal
import threading
import time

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


class HangTimer:
    """A kernel timer that sends this process SIGKILL unless it is renewed in time."""

    def __init__(self, seconds: int) -> None:
        self._library = ctypes.CDLL("librt.so.1", use_errno=True)
        self._timer = ctypes.c_void_p()
        # Two timespecs: no interval, and the time left.
        self._setting = (ctypes.c_long * 4)(0, 0, seconds, 0)
        event = _Event(signal=signal.SIGKILL, notify=_SIGEV_SIGNAL)
        _check(
            self._library.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._timer))
        )

    def restart(self) -> None:
        """This process dies unless it does this again in time."""
        _check(self._library.timer_settime(self._timer, 0, self._setting, None))


def arm() -> None:
    """From now on this process dies if its threads stop running."""
    timer = HangTimer(_HUNG_SECONDS)

    def keep_restarting() -> None:
        while True:
            timer.restart()
            time.sleep(1)

    threading.Thread(target=keep_restarting, name="alive", daemon=True).start()


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
