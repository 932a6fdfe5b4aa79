"""How long a trainer sleeps before it posts a deferred operation."""

import time
from collections import deque

from freeride import pages

_PATIENCE_NS = 2_000_000_000


class Deferral:
    """One wait's deferrals. The sidecar's advice holds for a trainer that gets to the wait on time.

    A trainer that is late, as after a garbage collection, has a peer that need not be. So the sleep ends when
    it would have had the wait begun on time, which is an iteration after it last began.
    """

    def __init__(self) -> None:
        self._last: tuple[int, int] | None = None  # an iteration, and when the wait began in it
        self._periods_ns: deque[int] = deque(maxlen=8)

    def length_ns(self, iteration: int, began_ns: int, advised_ns: int) -> int:
        """For a wait that begins at `began_ns`. It is 0 until it is known when the wait is due."""
        if self._last is None or not self._periods_ns:
            return 0
        # The upper quartile: the advice allows for the usual unevenness, and a pause must not become usual.
        period_ns = sorted(self._periods_ns)[(len(self._periods_ns) - 1) * 3 // 4]
        due_ns = self._last[1] + (iteration - self._last[0]) * period_ns
        return max(min(advised_ns, _PATIENCE_NS) - max(began_ns - due_ns, 0), 0)

    def begin(self, iteration: int, began_ns: int, advised_ns: int) -> int:
        """Takes note of a wait's beginning, and returns when to post its operation."""
        post_ns = began_ns + self.length_ns(iteration, began_ns, advised_ns)
        if self._last is not None and iteration > self._last[0]:
            self._periods_ns.append((began_ns - self._last[1]) // (iteration - self._last[0]))
        self._last = iteration, began_ns
        return post_ns

    def sleep(self, page: pages.Page, sequence: int, iteration: int, advised_ns: int) -> None:
        """Returns once the GPU has reached the marker `sequence`, and the operation is due.

        Holding back the stream instead gains nothing: NCCL's stream, waiting on it, keeps its time slices.
        """
        give_up_ns = time.monotonic_ns() + _PATIENCE_NS
        while page.words[pages.REACHED] != sequence:
            if time.monotonic_ns() > give_up_ns:
                return
            time.sleep(0.00005)
        left_ns = self.begin(iteration, time.monotonic_ns(), advised_ns) - time.monotonic_ns()
        if left_ns > 0:
            time.sleep(left_ns / 1e9)
