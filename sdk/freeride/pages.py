"""Layouts of the shared pages. Words are 64 bits, and times are on CLOCK_MONOTONIC.

These are part of the wire format: add words, never move them. `gate/pages.h` mirrors what the C code uses.
"""

import ctypes
import mmap
import os
import platform
import struct
import time
from enum import IntEnum, IntFlag
from functools import cache
from typing import Any

PAGE_BYTES = 4096

# The signal page belongs to one training process. The host describes each marker in a ring, ahead of time;
# whoever reaches the marker, the GPU or the host, then stores its 32-bit sequence number in REACHED.
SIGNAL_BYTES = 16 * PAGE_BYTES
REACHED = 0
# Written by the sidecar: the device's memory that side tasks hold; at least 1 while any is there.
SIDE_BYTES = 1
# Written by the sidecar: (iteration << 8) | a bit for that iteration and each of the next, set if its
# waits may be deferred. So the advice of a dead sidecar runs out by itself.
DEFERRAL_PLAN = 8
# Written by the sidecar as a wait that asks opens: (the marker's sequence << 32) | microseconds to defer it.
DEFERRAL_ANSWER = 9
# As advice, and in a marker: the length differs each time, so the hook waits for DEFERRAL_ANSWER. An older
# hook takes it for a microsecond.
ASK_US = 1
# Written by the sidecar: (key << 32) | microseconds to defer that wait, at index key % DEFERRAL_SLOTS.
DEFERRALS = 16
DEFERRAL_SLOTS = 1021
RING_OFFSET = 4 * PAGE_BYTES
RING_SLOTS = 1024
# sequence, event, deferrable, key, deferred microseconds, iteration, host time (0 if the GPU writes), kind.
# In a closing marker, the microseconds are those by which the deferral was cut short.
MARKER = struct.Struct("=IB?xxIIQQ16s")
# A marker's two spare bytes: the size of what a deferrable wait exchanges, rounded up, or 0 if unknown.
MARKER_SIZE = struct.Struct("=H")
MARKER_SIZE_OFFSET = 6
SIZE_UNIT_BYTES = 1 << 16
SEQUENCE_MASK = 0xFFFFFFFF


class Event(IntEnum):
    """What a trainer's marker stands for."""

    OPEN = 1
    CLOSE = 2
    END_ITERATION = 3


class GrantWord(IntEnum):
    """The grant page: one for each side task, which can only read it."""

    SEQUENCE = 0  # a futex, woken on every change
    DEADLINE_NS = 1  # all work must have ended by then; in the past while there is no grant
    IN_FLIGHT_NS = 2  # the most work that may be queued on the device
    LONGEST_NS = 3  # the longest grant to expect
    FLAGS = 4
    FROZEN_NS = 5  # time spent frozen, in total


class GrantFlag(IntFlag):
    """What the sidecar tells a gate besides its deadline."""

    EVICTING = 1
    LAUNCH_GATED = 2  # the launch gate paces the task, so the step gate need not
    MAY_SPAN = 4  # the freezer stops this device at once, so a long step can go on in the next bubble


class ReportWord(IntEnum):
    """The report page: one for each gate, read by the sidecar alone."""

    BUSY = 0
    WORKED_NS = 1  # in total
    NEED_NS = 2  # the length of the work that waits for a grant
    RESUMED_NS = 3  # when work began under the latest grant
    STATE = 4
    STEPS = 5
    STEP_NS = 6
    CHECKPOINTED_STEPS = 7
    FAILED_CHECKPOINTS = 8  # since the last that succeeded
    START = 9
    LOADED_STEPS = 10  # those of the checkpoint that it resumed from
    ENDED_NS = 11  # when the launch gate's latest finished work ended; final once BUSY is 0
    TOTAL_STEPS = 12  # the length of the task's loop, or 0 if that is unknown
    UNSPLIT = 24  # why a long graph runs whole: an `Unsplit`, or 0
    QUEUED_NS = 25  # the length of the work in flight after the latest launch; a day if some is a guess


class Unsplit(IntEnum):
    """Why the launch gate cannot run a CUDA graph in pieces."""

    OWNS_MEMORY = 1
    HAS_CONDITIONS = 2
    WAITS_OUTSIDE = 3
    ON_DEVICE = 4
    UNFOLLOWED_UPDATE = 5
    DRIVER_REFUSED = 6


class OrderWord(IntEnum):
    """The orders page, about memory: one for each side task, which can only read it. Amounts are in bytes."""

    SEQUENCE = 0  # a futex, woken on every move
    MOVE = 1  # (a serial number << 2) | the `Place` to go to; 0 to stay as it is
    QUOTA = 2  # for all of its processes together
    CEILING = 3  # for MPS, which bounds a process from its start
    HOST = 4  # how much they may pin on the host
    UNCOUNTED = 5  # what they hold on the device outside their accounts: contexts and code
    MEASUREMENTS = 6  # how often that has been measured


ACCOUNTS, ACCOUNT_WORDS = 32, 16


class AccountWord(IntEnum):
    """One process's part of the accounts page, which all processes of a side task share."""

    TOKEN = 0  # from its greeting, by which it finds its part
    TAKEN = 1  # what it has allocated, wherever that is now
    RESIDENT = 2  # how much of that is on the device
    PINNED = 3  # on the host
    CHANGES = 4  # counts before and after each change to RESIDENT, so it is odd during one
    DONE = 5  # the last move that it has finished or failed
    PLACE = 6
    OBSTACLE = 7
    CEILING = 8  # the one that it started with


class Place(IntEnum):
    """Where a process's memory is."""

    DEVICE = 1
    HOST = 2
    MOVING = 3


class Obstacle(IntEnum):
    """Why a process cannot be parked."""

    FAILED = 1
    HOST = 2
    UNBACKED = 3
    MANAGED = 4
    EXPORTED = 5


class Start(IntEnum):
    """What a side task found in its checkpoint folder, and so where it began."""

    NEW = 0
    RESUMED = 1
    RESUMED_CHANGED = 2  # from the checkpoint of an earlier version of the task, as the user asked
    RESUMED_UNOWNED = 3  # from a checkpoint that does not say whose it is
    OTHER_WORK = 4  # afresh: the folder holds only other work's checkpoints
    FINISHED = 5  # afresh: its checkpoint is of a run that finished
    OUTPUT_LOST = 6  # afresh: a result file no longer holds what its checkpoint counts


class Busy(IntEnum):
    """Whether a gate has work under way, and of which kind."""

    IDLE = 0
    TIMED = 1  # work that is meant to end by the deadline
    UNTIMED = 2  # work of unknown length, such as start-up, that relies on the freezer


class State(IntEnum):
    """A side task's life cycle."""

    SUBMITTED = 0
    CREATED = 1
    PAUSED = 2
    RUNNING = 3
    STOPPED = 4


# Linux's numbers. Pythons built against an old libc, as conda's and uv's are, lack these and os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
F_ADD_SEALS, F_GET_SEALS = 1033, 1034


class Seal(IntFlag):
    """Linux's seals for a memory file."""

    SHRINK = 2
    GROW = 4
    FUTURE_WRITE = 16


def create(name: str, size: int) -> int:
    """A descriptor of a zeroed page that nobody can resize, so that no reader can be made to fault."""
    import fcntl  # not at the top: the SDK must import on systems that lack it

    descriptor: int = _libc().memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot make a shared page")
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, F_ADD_SEALS, Seal.SHRINK | Seal.GROW)
    return descriptor


class Page:
    """A mapping of a page. It is unmapped when the last reference goes."""

    def __init__(self, descriptor: int, size: int = PAGE_BYTES, *, writable: bool = True) -> None:
        access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        address = _libc().mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), "cannot map a shared page")
        # The mmap module does not reveal the address of a read-only mapping, which a futex needs.
        self.address: int = address
        self.bytes = memoryview((ctypes.c_char * size).from_address(address)).cast("B")
        self.words = self.bytes.cast("Q")
        self._unmap = _libc().munmap

    def __del__(self) -> None:
        if hasattr(self, "_unmap"):
            self._unmap(self.address, len(self.bytes))

    def wait(self, seen: int, timeout_ns: int) -> None:
        """Sleep until the first word is no longer `seen`, or for the timeout, or less."""
        timeout = (ctypes.c_long * 2)(*divmod(timeout_ns, 1_000_000_000))
        if not self._futex(0, seen & SEQUENCE_MASK, timeout):
            time.sleep(min(timeout_ns / 1e9, 0.0005))

    def wake(self) -> None:
        self.words[0] += 1
        self._futex(1, 0x7FFFFFFF, None)

    def _futex(self, operation: int, value: int, timeout: Any) -> bool:
        number = _futex_call_number()
        if number is not None:
            long = ctypes.c_long
            _libc().syscall(long(number), long(self.address), long(operation), long(value), timeout)
        return number is not None


@cache
def _futex_call_number() -> int | None:
    return {"x86_64": 202, "aarch64": 98}.get(platform.machine())


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc
