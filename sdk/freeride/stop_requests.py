"""SIGTERM as a request to leave, which a side task heeds at its next step or once its results are written."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from freeride import wire

EVICTED_STATUS = 75  # EX_TEMPFAIL: the work is not done, and may be tried again
_GRACE_WITHOUT_SIDECAR_SECONDS = 30


class StopRequests:
    """The process's handler of SIGTERM. A program with a handler of its own follows its own plan."""

    def __init__(self) -> None:
        self.seen = False  # whoever heeded it, the program did not end by itself
        self._pending = False
        self._pid = os.getpid()
        self._previous: Any = signal.SIG_DFL
        self._listeners: list[Callable[[], object]] = []
        self._deadline: threading.Timer | None = None

    @property
    def seen_by_program(self) -> bool:
        return self.seen and callable(self._previous)

    def listen(self, listener: Callable[[], object]) -> None:
        if self._pid != os.getpid():  # a forked child begins a loop of its own
            self._pid, self._pending, self._listeners = os.getpid(), False, []
        self._listeners.append(listener)
        current = signal.getsignal(signal.SIGTERM)
        if _on_main_thread() and current is not self and (current is signal.SIG_DFL or callable(current)):
            self._previous = current
            signal.signal(signal.SIGTERM, self)
        if self._deadline is not None:
            self._deadline.cancel()
        if self._pending:
            listener()

    def leave(self, listener: Callable[[], object], *, linger: bool) -> None:
        """With `linger`, SIGTERM still lets the program go on, to write its results."""
        if listener in self._listeners:
            self._listeners.remove(listener)
        if not self._listeners and not linger:
            self._pending = False
            previous = self._previous
            if _on_main_thread() and signal.getsignal(signal.SIGTERM) is self:
                signal.signal(signal.SIGTERM, previous)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.seen = True
        if callable(self._previous):
            self._previous(number, frame)
        elif os.getpid() != self._pid:  # a forked worker inherits this, and its parent may wait for it to die
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        elif not self._pending:
            self._pending = True
            _outlive_loader_workers()
            for listener in self._listeners:
                listener()
            if not self._listeners and not os.environ.get(wire.SOCKET_VARIABLE):
                # A sidecar kills a task that stays too long. Without one, SIGTERM must still end it.
                self._deadline = threading.Timer(_GRACE_WITHOUT_SIDECAR_SECONDS, os._exit, [EVICTED_STATUS])
                self._deadline.daemon = True
                self._deadline.start()


def _outlive_loader_workers() -> None:
    """SIGTERM may have ended them too, which torch would raise as an error in mid-step or mid-save."""
    if getattr(signal.getsignal(signal.SIGCHLD), "__module__", "").startswith("torch."):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
