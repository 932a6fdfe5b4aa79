"""One bubble, how much of it is predicted, and from when the rest is worth an open-ended grant."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from freeride_sidecar.scheduling.stage import Marker

_STEADY = 0.8  # the expected length, over the median


def best_start_ns(lengths_ns: Sequence[int], earliest_ns: int, price_ns: int) -> int:
    """The age at which to start in a wait, if the side task must then get `price_ns` to pay for a wake-up.

    It is the age that would have gained most in the waits of `lengths_ns`, which are in order. If none
    would have gained, this wait has first to outlast them all by the price.
    """
    best_ns, most_ns = max([earliest_ns, *lengths_ns[-1:]]) + price_ns, 0
    longer_ns = [length_ns for length_ns in lengths_ns if length_ns > earliest_ns]
    start_ns, total_ns = earliest_ns, sum(longer_ns)
    for passed, length_ns in enumerate(longer_ns):
        gain_ns = total_ns - (len(longer_ns) - passed) * (start_ns + price_ns)
        if gain_ns > most_ns:
            best_ns, most_ns = start_ns, gain_ns
        start_ns, total_ns = length_ns, total_ns - length_ns
    return best_ns


@dataclass(slots=True)
class Bubble:
    """A wait of all of a device's ranks. Times are counted from its opening."""

    opening: Marker
    idle: bool  # only observers see it
    expected_ns: int  # 0 if it has no prediction
    lengths_ns: Sequence[int]  # its recent ones, in order
    transfer_ns: int  # at its end: work for the device, which a side task would slow
    key: int  # under which its length is learned
    base_ns: int  # what is left out of that length, because it was inferred
    granted: bool = False
    rationed_ns: int = 0  # what the guard has cut from its grant, until that is accounted for
    # By owner: the longest piece of work that it has asked to do, and when its open-ended grant may start.
    starts: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def steady(self) -> bool:
        """Whether it can be trusted not to end before it is expected to."""
        if self.idle or self.base_ns or not self.lengths_ns:
            return False
        return self.expected_ns >= _STEADY * self.lengths_ns[len(self.lengths_ns) // 2]

    def predicted_ns(self, part: float, margin_ns: int) -> int:
        """How much of it can be granted with no wake-up to pay for, if the guard allows this `part`."""
        length_ns = min(int(self.expected_ns * part), self.expected_ns - self.transfer_ns) - margin_ns
        # After a deferral the GPU is shared with a spinning receive. Only an uneven wait has much left then.
        if self.opening.deferred_ns and self.steady:
            return min(length_ns, self.opening.deferred_ns)
        return length_ns

    def open_ended_start_ns(self, predicted_ns: int, least_ns: int, price_ns: int) -> int:
        """0 if it would follow straight on a predicted grant, which then has no need to wind down."""
        if self.steady:
            return best_start_ns(self.lengths_ns, max(self.expected_ns, least_ns), price_ns)
        start_ns = best_start_ns(self.lengths_ns, max(predicted_ns, least_ns), price_ns)
        return 0 if start_ns == predicted_ns else start_ns
