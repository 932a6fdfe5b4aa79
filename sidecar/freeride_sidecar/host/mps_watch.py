"""Follows the MPS daemon of one GPU without ever waiting for it, so that a hung one holds up no other GPU."""

import math
import threading
import time
from typing import Protocol

from freeride_sidecar.host.mps import SILENT, MpsControl
from freeride_sidecar.model import LONGEST_READING_GAP_NS, DeviceError

_ROUND_SECONDS = 3.0
_RETRY_SECONDS = 0.1
_PATIENCE_SECONDS = 2.0  # less than a task has to attach, so that the task is not blamed
_FAULTED = "its MPS server is recovering from a client's GPU fault"


class MpsDaemons(Protocol):
    """The daemons that side tasks attach to."""

    def control_of(self, gpu: str) -> MpsControl | None:
        """None while the GPU needs none."""

    def release(self, pids: frozenset[int]) -> bool:
        """Take away these clients' contexts. False if that could not be done."""


class MpsWatch:
    """Answers from what it last heard, and asks again on a thread of its own."""

    def __init__(self) -> None:
        self._attached: frozenset[int] = frozenset()
        self._asking: threading.Thread | None = None
        self._asked_at = -math.inf
        self._failure: tuple[str, float] | None = None  # what, and since when
        self._watched_seconds = 0.0  # its clock, which stands still while the sidecar does
        self._called_ns = time.monotonic_ns()

    def unattached(self, control: MpsControl | None, pids: frozenset[int]) -> frozenset[int]:
        """A client that cannot reach the daemon silently runs without MPS, and so without its quotas.

        Raises DeviceError while the daemon is of no use.
        """
        if control is None:
            self._failure = None
            return pids - self._attached
        earlier_ns, self._called_ns = self._called_ns, time.monotonic_ns()
        self._watched_seconds += min(self._called_ns - earlier_ns, LONGEST_READING_GAP_NS) / 1e9
        now, failure, unknown = self._watched_seconds, self._failure, pids - self._attached
        if self._asking is not None and self._asking.is_alive():
            # Only a task that is about to be blamed cannot wait for the question to time out.
            failure = failure or ((SILENT, self._asked_at) if unknown else None)
        elif (pids or failure) and now > self._asked_at + (
            _RETRY_SECONDS if unknown or failure else _ROUND_SECONDS
        ):
            self._asked_at = now
            self._asking = threading.Thread(target=self._ask, args=(control, pids), name="mps", daemon=True)
            self._asking.start()
        if failure and now > failure[1] + _PATIENCE_SECONDS:
            raise DeviceError(failure[0])
        return unknown

    def _ask(self, control: MpsControl, pids: frozenset[int]) -> None:
        try:
            what = _FAULTED if control.faulted() else ""
            if not what and not pids <= self._attached:
                self._attached = frozenset(control.clients())
        except DeviceError as error:
            what = str(error)
        self._failure = (what, self._failure[1] if self._failure else self._asked_at) if what else None
