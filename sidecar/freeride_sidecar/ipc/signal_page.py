"""The sidecar's side of a trainer's signal page. Nothing in it is trusted."""

import fcntl
import mmap
import os
from collections.abc import Mapping

from freeride import pages
from freeride.pages import MARKER, SEQUENCE_MASK, Event
from freeride.wire import WireError
from freeride_sidecar.scheduling.stage import Marker

_EVENTS = {int(event): event for event in Event}
_MAX_AGE_NS = 1_000_000_000


class SignalPage:
    """Reads a training process's markers, and writes advice on deferrals for it."""

    def __init__(self, descriptor: int) -> None:
        try:
            status = os.fstat(descriptor)
            sealed = fcntl.fcntl(descriptor, pages.F_GET_SEALS) & pages.Seal.SHRINK
            # Reading past the end of a file, or a huge page that the pool cannot supply, is a SIGBUS.
            huge = os.fstatvfs(descriptor).f_bsize != mmap.PAGESIZE
            if not sealed or huge or status.st_size < pages.SIGNAL_BYTES:
                raise OSError("wrong size or seals")
            self._page = pages.Page(descriptor, pages.SIGNAL_BYTES)
        except OSError as error:
            raise WireError(
                f"the signal page must be a sealed memfd of {pages.SIGNAL_BYTES} bytes"
            ) from error
        self._words = self._page.words
        self._seen = self._words[pages.REACHED]
        self._latest_ns = 0
        self.advise(0, [], {})

    def has_news(self) -> bool:
        return self._words[pages.REACHED] != self._seen

    def watch(self) -> tuple[memoryview, int]:
        """The words, and what REACHED holds until there is news: for a loop too hot for `has_news`."""
        return self._words, self._seen

    def read(self, now_ns: int) -> list[Marker] | None:
        """The markers reached since the last call, or None if some were lost."""
        seen, self._seen = self._seen, self._words[pages.REACHED]
        count = (self._seen - seen) & SEQUENCE_MASK
        if count > pages.RING_SLOTS:
            return None
        markers = []
        for wanted in ((seen + step) & SEQUENCE_MASK for step in range(1, count + 1)):
            offset = pages.RING_OFFSET + wanted % pages.RING_SLOTS * MARKER.size
            sequence, event, deferrable, key, deferred_us, iteration, at_ns, name = MARKER.unpack_from(
                self._page.bytes, offset
            )
            if sequence != wanted or event not in _EVENTS:
                return None
            if not now_ns - _MAX_AGE_NS < at_ns <= now_ns:  # the GPU gives no time
                at_ns = now_ns
            self._latest_ns = max(self._latest_ns, at_ns)
            kind = "".join(filter(str.isprintable, name.rstrip(b"\0").decode(errors="ignore")))
            (size,) = pages.MARKER_SIZE.unpack_from(self._page.bytes, offset + pages.MARKER_SIZE_OFFSET)
            asks = deferred_us == pages.ASK_US
            operation = deferrable, 0 if asks else deferred_us * 1000, size * pages.SIZE_UNIT_BYTES, asks
            markers.append(Marker(_EVENTS[event], self._latest_ns, iteration, key, kind, *operation))
        return markers

    def answer(self, deferral_ns: int) -> None:
        """Tells the hook how long to defer the wait that it has just opened."""
        self._words[pages.DEFERRAL_ANSWER] = (self._seen & SEQUENCE_MASK) << 32 | _microseconds(deferral_ns)

    def tell_side_bytes(self, side_bytes: int) -> None:
        self._words[pages.SIDE_BYTES] = side_bytes

    def advise(self, iteration: int, allowed: list[bool], deferrals_ns: Mapping[int, int]) -> None:
        """Say how long waits may be deferred in `iteration` and those after it, where `allowed`."""
        for key, length_ns in deferrals_ns.items():
            self._words[pages.DEFERRALS + key % pages.DEFERRAL_SLOTS] = key << 32 | _microseconds(length_ns)
        bits = sum(allow << ahead for ahead, allow in enumerate(allowed))
        self._words[pages.DEFERRAL_PLAN] = (iteration % (1 << 56)) << 8 | bits


def _microseconds(length_ns: int) -> int:
    return min(length_ns // 1000, SEQUENCE_MASK)
