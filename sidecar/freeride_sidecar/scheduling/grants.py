"""What side tasks ask for, what they get, and the margins that the arbiter keeps."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The arbiter's margins and limits."""

    margin_ns: int = 500_000  # a grant ends this long before its bubble is expected to
    min_grant_ns: int = 1_000_000
    in_flight_ns: int = 8_000_000
    # How long before its peer is expected a deferred receive is posted; None never defers. The trainer's
    # thread wakes cold, and needs this long to post it and queue the work that follows.
    deferral_lead_ns: int | None = 2_500_000
    # Freezing does not stop queued kernels, so a task without a gate gets only this part of a bubble.
    ungated_part: float = 0.5
    # Iterations to leave without side tasks, beside the guard's own: a benchmark's baseline. For a trainer
    # that has none, it is asked about iteration 0 at every decision.
    withheld: Callable[[int], bool] = lambda _: False
    # No trainer will come, and a side task may have the device all the time: for profiling.
    unshared: bool = False
    # Added to the margin on a GPU, whose bubbles are seen to end after the trainer's input is there.
    gpu_margin_ns: int = 1_000_000
    # In a wait that may end at any moment. The trainer wakes to this much, or to one longer piece of work.
    wary_in_flight_ns: int = 1_500_000
    lease_ns: int = 24_000_000  # how far ahead an open-ended grant reaches, besides its task's next piece
    # How long a trainer without iterations must have computed, with its memory's peak at a standstill.
    warm_up_ns: int = 5_000_000_000


@dataclass(frozen=True, slots=True)
class Claim:
    """A side task's wish for the device."""

    owner: str
    priority: int = 0
    need_ns: int = 0  # a shorter grant is of no use to it
    stops_late: bool = False
    leaving: bool = False  # it is checkpointing, and holds memory until it has
    piece_ns: int = 0  # its next piece of work, which nothing can interrupt


@dataclass(frozen=True, slots=True)
class Grant:
    """One side task's leave to use the device until a deadline."""

    owner: str
    opened_ns: int  # from when it could have had the device
    deadline_ns: int
    in_flight_ns: int
    open_ended: bool = False  # it is renewed until the closing marker

    def renews(self, earlier: "Grant") -> bool:
        return self.open_ended and earlier.open_ended and self.owner == earlier.owner
