"""What a side task asks of the arbiter, and what it gets."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Claim:
    """A side task's wish for the device."""

    owner: str
    priority: int = 0
    need_ns: int = 0  # a shorter grant is of no use to it
    stops_late: bool = False
    leaving: bool = False  # it is checkpointing, and holds memory until it has
    piece_ns: int = 0  # its next piece of work, which nothing can interrupt
    namespace: str = ""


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
