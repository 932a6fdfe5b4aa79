"""How long a trainer sleeps before it posts a deferred operation."""

import time
from collections import deque
from collections.abc import Callable

from freeride import pages

ASK_NS = pages.ASK_US * 1000
_PATIENCE_NS = 2_000_000_000
_ANSWER_PATIENCE_NS = 1_000_000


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

    def marked_us(self, iteration: int, advised_ns: int) -> int:
        """What the wait's marker says: the longest that it will be deferred, or that it asks."""
        if advised_ns == ASK_NS:
            return pages.ASK_US
        length_us = self.length_ns(iteration, time.monotonic_ns(), advised_ns) // 1000
        return length_us if length_us > pages.ASK_US else 0

    def sleep(self, page: pages.Page, sequence: int, iteration: int, advised_ns: int, marked_us: int) -> int:
        """Returns once the GPU has reached the marker `sequence`, and the operation is due.

        The result is for the closing marker: by how many microseconds that is sooner than the sidecar thinks.
        Holding back the stream instead gains nothing: NCCL's stream, waiting on it, keeps its time slices. On
        an H200, a process ran at 99% of its speed beside a held stream, and at 54% once another waited on it.
        """
        began_ns = _await(lambda: page.words[pages.REACHED] == sequence, _PATIENCE_NS)
        if began_ns is None:
            return 0
        if advised_ns != ASK_NS:
            post_ns = self.begin(iteration, began_ns, advised_ns)
        elif _await(lambda: page.words[pages.DEFERRAL_ANSWER] >> 32 == sequence, _ANSWER_PATIENCE_NS):
            marked_us = page.words[pages.DEFERRAL_ANSWER] & pages.SEQUENCE_MASK
            post_ns = began_ns + min(marked_us * 1000, _PATIENCE_NS)
        else:
            return pages.SEQUENCE_MASK  # all of it, whatever the answer
        if (left_ns := post_ns - time.monotonic_ns()) > 0:
            time.sleep(left_ns / 1e9)
        cut_us = marked_us - (post_ns - began_ns) // 1000
        return cut_us if cut_us > pages.ASK_US else 0


def _await(condition: Callable[[], bool], patience_ns: int) -> int | None:
    """The last time at which `condition` did not hold, since this thread may be late to see that it does."""
    now_ns = unmet_ns = time.monotonic_ns()
    give_up_ns = now_ns + patience_ns
    while not condition():
        if now_ns > give_up_ns:
            return None
        time.sleep(0.00005)
        unmet_ns, now_ns = now_ns, time.monotonic_ns()
    return unmet_ns
