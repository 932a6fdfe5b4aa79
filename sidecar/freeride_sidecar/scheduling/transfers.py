"""Learns how long before a wait's end its deferred operation must be posted, for the data to arrive in time.

A wait is the time until the peer is ready, and then the transfer. Only their sum can be seen, unless the
operation is posted after the peer is ready: then all that follows is transfer. So the lead starts at what
the size would take on a slow link, and is shortened step by step until the wait grows.
"""

import statistics
from collections import deque

from freeride_sidecar.scheduling.predictor import MAX_WAITS

_SLOWEST_BYTES_PER_NS = 0.5
# Any lead covers a shorter transfer.
_NEGLIGIBLE_NS = 1_000_000
_STEP = 0.75
# A wait that grows by less than this part of the lead has not grown.
_TOLERANCE = 0.15
_TRIES = 3
_WINDOW = 20
# The other stages search at the same time, and their late posts lengthen this stage's waits. So a result
# is doubted after this many iterations, and then less and less often.
_FIRST_DOUBT, _LAST_DOUBT = 16, 4096


class _Transfer:
    """One wait's transfer time: either a lead that is being tried, or a result."""

    def __init__(self, size_bytes: int, expected_ns: int) -> None:
        self.size_bytes = size_bytes
        self.trial_ns = int(min(size_bytes / _SLOWEST_BYTES_PER_NS, expected_ns) * _STEP)
        self.measured_ns: int | None = None
        self._lengths_ns = deque([expected_ns], maxlen=_WINDOW)
        # From the post to the end, in the latest waits that were too long. No transfer took longer.
        self._late_ns: list[int] = []
        self._age, self._doubt_at = 0, _FIRST_DOUBT

    def observe(self, length_ns: int, deferred_ns: int, expected_ns: int) -> None:
        if self.measured_ns is not None:
            self._watch(self.measured_ns, length_ns, deferred_ns, expected_ns)
        elif deferred_ns:
            self._search(length_ns, deferred_ns, expected_ns)
        self._lengths_ns.append(length_ns)

    def _search(self, length_ns: int, deferred_ns: int, expected_ns: int) -> None:
        tolerance_ns = self.trial_ns * _TOLERANCE
        if length_ns > statistics.median_low(self._lengths_ns) + tolerance_ns:
            self._late_ns.append(length_ns - deferred_ns)
            if len(self._late_ns) == _TRIES:
                self.measured_ns, self._late_ns = min(self._late_ns), []
            return
        self._late_ns = []
        if self.trial_ns < _NEGLIGIBLE_NS:
            self.measured_ns = 0
        elif expected_ns - deferred_ns <= self.trial_ns + tolerance_ns + 2 * _NEGLIGIBLE_NS:
            self.trial_ns = int(self.trial_ns * _STEP)  # otherwise it was posted early for another reason

    def _watch(self, measured_ns: int, length_ns: int, deferred_ns: int, expected_ns: int) -> None:
        self._age += 1
        if deferred_ns and length_ns > expected_ns + max(measured_ns * _TOLERANCE, _NEGLIGIBLE_NS):
            self._late_ns.append(length_ns - deferred_ns)
        elif deferred_ns:
            self._late_ns = []
        if len(self._late_ns) == _WINDOW:  # the link may have slowed
            self._search_from(min(self._late_ns))
        elif self._age >= self._doubt_at:
            self._doubt_at = min(self._doubt_at * 16, _LAST_DOUBT)
            self._search_from(measured_ns)

    def _search_from(self, lead_ns: int) -> None:
        self.trial_ns, self.measured_ns, self._late_ns, self._age = int(lead_ns * _STEP), None, [], 0


class Transfers:
    """The transfer times of one training process's deferrable waits, by key."""

    def __init__(self) -> None:
        self._transfers: dict[int, _Transfer] = {}

    def lead_ns(self, key: int, least_ns: int) -> int:
        """How long before the wait's end to post it, where `least_ns` is the lead for a message of no size."""
        transfer = self._transfers.get(key)
        if transfer is None:
            return least_ns
        if transfer.measured_ns is None:
            return max(transfer.trial_ns, least_ns)
        return transfer.measured_ns + least_ns

    def transfer_ns(self, key: int) -> int:
        """How much of the wait is transfer, or 0 if that is not known."""
        transfer = self._transfers.get(key)
        return 0 if transfer is None else transfer.measured_ns or 0

    def observe(
        self, key: int, size_bytes: int, length_ns: int, deferred_ns: int, expected_ns: int | None
    ) -> None:
        if size_bytes / _SLOWEST_BYTES_PER_NS <= _NEGLIGIBLE_NS:
            return
        transfer = self._transfers.get(key)
        if transfer is None or size_bytes > 2 * transfer.size_bytes:
            if len(self._transfers) >= MAX_WAITS:
                self._transfers.clear()
            self._transfers[key] = _Transfer(size_bytes, length_ns)
        else:
            transfer.observe(length_ns, deferred_ns, length_ns if expected_ns is None else expected_ns)
