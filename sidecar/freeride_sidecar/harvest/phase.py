"""The life of a side task on a device."""

from enum import IntEnum, auto


class Phase(IntEnum):
    """A task only moves down this list, and may skip any phase."""

    PENDING = auto()  # it is placed, and its container has yet to run
    ACTIVE = auto()  # it gets grants
    CHECKPOINTING = auto()  # it is evicted, and has the first claim on bubbles until its window closes
    KILLING = auto()  # it gets no grant, and only the thread that kills it may freeze it
    EXITED = auto()  # no process is left, but the driver still holds its memory
    ENDED = auto()
