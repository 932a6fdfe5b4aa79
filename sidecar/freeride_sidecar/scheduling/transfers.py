"""Learns how long before a wait's end its deferred operation must be posted, for the data to arrive in time.

A wait is the time until the peer is ready, and then the transfer. Only their sum can be seen. But no transfer
takes longer than the *tail*, from the post to the wait's end. So each wait has a *bound*: at first what its
size would take on a slow link, and then its shortest tail. To lower it, the operation is posted later, until
the tail no longer follows. That last *trial* makes the trainer late, so only the wait with the lowest bound
for its size goes so far. The others stop at twice what that one shows, or sooner if their own link is slower.
"""

import statistics
from collections import deque

from freeride_sidecar.scheduling.predictor import MAX_WAITS

_SLOWEST_BYTES_PER_NS = 0.5
_NEGLIGIBLE_NS = 2_500_000  # any lead covers a shorter transfer
_ALLOWANCE = 2  # times the shortest transfer, since they vary and a pipeline without slack adds that up
_STEP, _PROGRESS = 0.7, 0.97  # of the bound: the lead that is tried, and a tail that has followed it
_TOLERANCE = 0.1
_TRIES = 3
_WINDOW = 20
# A trial also fails where only the peer was slow. So it is repeated after these iterations, ever more seldom.
_FIRST_PAUSE, _LONGEST_PAUSE = 32, 4096


class _Transfer:
    """What is known of one wait's transfer."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        self.bound_ns = self._slowest_ns = int(size_bytes / _SLOWEST_BYTES_PER_NS)
        self.pause = 0  # iterations until the next trial
        self.is_shown = False  # whether a tail has ever failed to follow a later post
        self._next_pause = _FIRST_PAUSE
        self._tails_ns: deque[int] = deque(maxlen=_WINDOW)
        self._failures = self._too_long = self._undeferred = 0  # waits in a row

    def observe(self, length_ns: int, deferred_ns: int, expected_ns: int, on_trial: bool) -> None:
        tails_ns = self._tails_ns
        tails_ns.append(max(length_ns - deferred_ns, 0))
        self.pause = max(self.pause - 1, 0)
        self._undeferred = 0 if deferred_ns else self._undeferred + 1
        # Two in a row, since a wait whose opening was seen late seems to have a shorter tail.
        tail_ns = max(tails_ns[-1], tails_ns[-2]) if len(tails_ns) > 1 else self.bound_ns
        # A ration may have it posted sooner than the trial would.
        was_tried = on_trial and deferred_ns > 0 and expected_ns - deferred_ns < self.bound_ns
        if tail_ns < self.bound_ns * _PROGRESS:
            self._failures = 0
        elif was_tried and tails_ns[-1] > self.bound_ns * _PROGRESS:
            self._failures += 1
        self.bound_ns = min(self.bound_ns, tail_ns)
        if self._failures >= _TRIES:
            self._stop_trials()
        if deferred_ns:
            self._watch(length_ns - expected_ns)
        elif self._undeferred >= _WINDOW:  # the link may have slowed since
            self.bound_ns = min(max(self.bound_ns, min(tails_ns)), max(self.bound_ns, self._slowest_ns))

    def _watch(self, excess_ns: int) -> None:
        """Notices a link that has slowed, or a transfer that its size did not foretell."""
        grown = excess_ns > max(self.bound_ns * _TOLERANCE, _NEGLIGIBLE_NS / 2)
        self._too_long = self._too_long + 1 if grown else 0
        # Tails that differ much are those of an uneven peer.
        if self._too_long >= _WINDOW and statistics.median_low(self._tails_ns) < 1.25 * min(self._tails_ns):
            self.bound_ns, self._too_long = min(self._tails_ns), 0
            self._stop_trials()

    def _stop_trials(self) -> None:
        self.pause, self.is_shown, self._failures = self._next_pause, True, 0
        self._next_pause = min(self._next_pause * 4, _LONGEST_PAUSE)


class Transfers:
    """The transfer times of one training process's deferrable waits, by key."""

    def __init__(self) -> None:
        self._transfers: dict[int, _Transfer] = {}
        self._fastest: _Transfer | None = None  # for its size
        self._since_fastest = 0  # waits

    def lead_ns(self, key: int, least_ns: int) -> int:
        """How long before the wait's end to post it. `least_ns` is the lead for a message of no size."""
        transfer = self._transfers.get(key)
        if transfer is None or transfer.bound_ns * _STEP <= _NEGLIGIBLE_NS:
            return least_ns
        if trial_ns := self._trial_ns(transfer):
            return max(trial_ns, least_ns)
        usual_ns = transfer.bound_ns if transfer.pause else self._likely_ns(transfer)
        return least_ns + max(_ALLOWANCE * usual_ns, transfer.bound_ns)

    def transfer_ns(self, key: int) -> int:
        """How much of the wait is transfer, or 0 unless a trial has shown that any is."""
        transfer = self._transfers.get(key)
        if transfer is None or not (self._fastest or transfer).is_shown:
            return 0
        likely_ns = min(self._likely_ns(transfer), transfer.bound_ns)
        return likely_ns if likely_ns * _STEP > _NEGLIGIBLE_NS else 0

    def observe(
        self, key: int, size_bytes: int, length_ns: int, deferred_ns: int, expected_ns: int | None
    ) -> None:
        transfer = self._transfers.get(key)
        if transfer is None or size_bytes > 2 * transfer.size_bytes:
            if len(self._transfers) >= MAX_WAITS:
                self._transfers.clear()
            transfer = self._transfers[key] = _Transfer(size_bytes)
        on_trial = bool(self._trial_ns(transfer))
        transfer.observe(length_ns, deferred_ns, length_ns if expected_ns is None else expected_ns, on_trial)
        self._since_fastest = 0 if transfer is self._fastest else self._since_fastest + 1
        if self._since_fastest > _TRIES * len(self._transfers):  # the trainer no longer has that wait
            self._fastest = None
        # A small message may have been buffered, and says nothing of the link.
        is_large = size_bytes > _NEGLIGIBLE_NS * _SLOWEST_BYTES_PER_NS
        if is_large and (self._fastest is None or self._likely_ns(transfer) * _STEP > transfer.bound_ns):
            self._fastest, self._since_fastest = transfer, 0

    def _likely_ns(self, transfer: _Transfer) -> int:
        """What its size takes at the fastest wait's rate."""
        fastest = self._fastest
        if fastest is None or not transfer.size_bytes:
            return transfer.bound_ns
        return fastest.bound_ns * transfer.size_bytes // fastest.size_bytes

    def _trial_ns(self, transfer: _Transfer) -> int:
        """The lead that is being tried, or 0."""
        trial_ns = int(transfer.bound_ns * _STEP)
        floor_ns = 0 if transfer is self._fastest else _ALLOWANCE * self._likely_ns(transfer)
        return trial_ns if not transfer.pause and trial_ns > floor_ns + _NEGLIGIBLE_NS else 0
