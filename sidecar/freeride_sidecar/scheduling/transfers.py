"""Learns how long before a wait's end its deferred operation must be posted, for the data to arrive in time.

A wait is the time until the peer is ready, and then the transfer. Only their sum can be seen. But no transfer
takes longer than the *tail*, from the post to the wait's end, and after a late post the tail is all transfer.
So the lead starts at what the size would take on a slow link, and is shortened until the wait grows.
"""

import statistics
from collections import deque

from freeride_sidecar.scheduling.predictor import MAX_WAITS

_SLOWEST_BYTES_PER_NS = 0.5
# Any lead covers a shorter transfer.
_NEGLIGIBLE_NS = 2_500_000
_STEP = 0.8
# A wait that grows by less than this part of the lead has not grown.
_TOLERANCE = 0.1
_TRIES = 3
_WINDOW = 20
# A result may be too long: the other stages search at the same time, and their late posts lengthen this
# stage's waits. So it is doubted after this many iterations, and then less and less often.
_FIRST_DOUBT, _LAST_DOUBT = 64, 4096


class _Transfer:
    """One wait's transfer time, and the lead that is being tried if that is being searched for."""

    def __init__(self, size_bytes: int, length_ns: int) -> None:
        self.size_bytes = size_bytes
        self.measured_ns = 0
        self.trial_ns: int | None = None
        self._lengths_ns = deque([length_ns], maxlen=_WINDOW)
        self._tails_ns: deque[int] = deque(maxlen=_WINDOW)
        self._late = 0  # waits in a row that were too long
        self._age, self._doubt_at = 0, _FIRST_DOUBT
        self._search_from(min(int(size_bytes / _SLOWEST_BYTES_PER_NS), length_ns))

    def observe(self, length_ns: int, deferred_ns: int, expected_ns: int) -> None:
        if deferred_ns:
            self._tails_ns.append(max(length_ns - deferred_ns, 0))
            if self.trial_ns is None:
                self._watch(length_ns - expected_ns)
            else:
                self._search(self.trial_ns, length_ns, expected_ns - deferred_ns)
        self._lengths_ns.append(length_ns)
        self._age += 1
        if self.trial_ns is None and self._age >= self._doubt_at:
            self._doubt_at = min(self._doubt_at * 8, _LAST_DOUBT)
            self._search_from(self.measured_ns)

    def _search(self, trial_ns: int, length_ns: int, lead_ns: int) -> None:
        tolerance_ns = trial_ns * _TOLERANCE
        grown = length_ns > statistics.median_low(self._lengths_ns) + tolerance_ns
        self._late = self._late + 1 if grown else 0
        was_tried = lead_ns <= trial_ns + tolerance_ns + _NEGLIGIBLE_NS  # a ration may have it posted sooner
        if was_tried and not grown:
            self.trial_ns = trial_ns = int(trial_ns * _STEP)
        if (self._late >= _TRIES or trial_ns < _NEGLIGIBLE_NS) and len(self._tails_ns) >= _TRIES:
            # The second shortest, since a wait whose opening was seen late seems to have a shorter tail.
            tail_ns = sorted(self._tails_ns)[1]
            self.measured_ns = min(tail_ns, self.measured_ns or tail_ns)
            self.trial_ns, self._late, self._age = None, 0, 0

    def _watch(self, excess_ns: int) -> None:
        """Notices a link that has slowed, or a transfer that its size did not foretell."""
        grown = excess_ns > max(self.measured_ns * _TOLERANCE, _NEGLIGIBLE_NS / 2)
        self._late = self._late + 1 if grown else 0
        # Tails that differ much are those of an uneven peer.
        if self._late >= _WINDOW and statistics.median_low(self._tails_ns) < 1.25 * min(self._tails_ns):
            self.measured_ns, self._doubt_at = min(self._tails_ns), _FIRST_DOUBT
            self._late = self._age = 0

    def _search_from(self, lead_ns: int) -> None:
        self._late = self._age = 0
        if lead_ns * _STEP > _NEGLIGIBLE_NS:
            self.trial_ns = int(lead_ns * _STEP)


class Transfers:
    """The transfer times of one training process's deferrable waits, by key."""

    def __init__(self) -> None:
        self._transfers: dict[int, _Transfer] = {}

    def lead_ns(self, key: int, least_ns: int) -> int:
        """How long before the wait's end to post it. `least_ns` is the lead for a message of no size."""
        transfer = self._transfers.get(key)
        if transfer is None:
            return least_ns
        if transfer.trial_ns is None:
            return transfer.measured_ns + least_ns
        return max(transfer.trial_ns, least_ns)

    def transfer_ns(self, key: int) -> int:
        """The most of the wait that can be transfer, or 0 if that is not known."""
        transfer = self._transfers.get(key)
        return 0 if transfer is None else transfer.measured_ns

    def observe(
        self, key: int, size_bytes: int, length_ns: int, deferred_ns: int, expected_ns: int | None
    ) -> None:
        transfer = self._transfers.get(key)
        if transfer is None or size_bytes > 2 * transfer.size_bytes:
            if len(self._transfers) >= MAX_WAITS:
                self._transfers.clear()
            self._transfers[key] = _Transfer(size_bytes, length_ns)
        else:
            transfer.observe(length_ns, deferred_ns, length_ns if expected_ns is None else expected_ns)
