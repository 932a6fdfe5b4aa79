"""Markers around a trainer's waits. Nothing here raises an error of its own, and every wait is bounded."""

import logging
import math
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any

from freeride import cuda, pages, wire
from freeride.deferral import Deferral
from freeride.pages import MARKER, SEQUENCE_MASK, Event
from freeride.sidecar_connection import SidecarConnection

log = logging.getLogger("freeride")

DEFERRAL_VARIABLE = "FREERIDE_DEFER_RECEIVES"
_OPEN, _CLOSE, _END = int(Event.OPEN), int(Event.CLOSE), int(Event.END_ITERATION)


@lru_cache(maxsize=256)
def _name(kind: str) -> tuple[bytes, int]:
    encoded = str(kind).encode()
    return encoded, zlib.crc32(encoded)


def device_details(gpu: int | None) -> dict[str, Any]:
    """What tells the sidecar which of the trainer's devices this process uses."""
    rank = os.environ.get("LOCAL_RANK", "")
    return {
        "gpu": None if gpu is None else cuda.gpu_uuid(gpu),
        "local_rank": int(rank) if rank.isdigit() else 0,
    }


class Signals:
    """This process's markers. Only the thread that trains may call it."""

    def __init__(self) -> None:
        self._started = False
        self._connection: SidecarConnection | None = None
        self._complaint: SidecarConnection | None = None
        self._page: pages.Page | None = None
        self._descriptor = -1
        self._stream: cuda.Stream | None = None
        self._gpu: int | None = None
        self._defers = False
        self._deferrals: dict[int, Deferral] = {}
        self._sleep: Callable[[], int] | None = None  # the deferral of the wait that is opening
        self._cut_us = 0  # by how much it fell short
        self._sequence = 0
        self._depth = 0
        self._marked = False
        self._iteration = 0
        self._waits = 0
        self._label = 0

    def start(self, stages: Sequence[int] = (), gpu: int | None = None) -> None:
        """Begin to signal. With `gpu`, that GPU writes the markers; without, the host does."""
        self.stop()
        self._started = True
        path = wire.trainer_socket_path()
        if path is None:
            return
        try:
            if self._page is None:
                # Made here and kept for good: the driver pins it once, however often the sidecar restarts.
                self._descriptor = pages.create("freeride-signals", pages.SIGNAL_BYTES)
                self._page = pages.Page(self._descriptor, pages.SIGNAL_BYTES)
            if gpu is not None and self._stream is None:
                self._stream = cuda.Stream(gpu, self._page.address, pages.PAGE_BYTES)
            self._gpu = gpu
            self._defers = gpu is not None and os.environ.get(DEFERRAL_VARIABLE) != "0"
            details = {**device_details(gpu), "stages": list(stages)}
            self._connection = SidecarConnection(path, details, [self._descriptor])
        except Exception as error:
            self.give_up(f"cannot set up markers: {error}")

    def stop(self) -> None:
        for connection in (self._connection, self._complaint):
            if connection is not None:
                connection.close()
        self._connection = self._complaint = None
        self._started = self._marked = False

    def give_up(self, problem: str) -> None:
        """Stop signalling, and tell the user and the sidecar why. Training goes on untouched."""
        self.stop()
        self._started = True
        log.warning("FreeRide will not harvest this trainer: %s", problem)
        path = wire.trainer_socket_path()
        if path is not None:
            try:
                self._complaint = SidecarConnection(
                    path, {**device_details(None), "problem": problem[:500]}, []
                )
            except Exception:
                log.debug("cannot tell the sidecar", exc_info=True)

    def open(self, kind: str, deferrable: bool = False, size_bytes: int = 0) -> None:
        """A wait begins. Waits inside it count as part of it."""
        self._depth += 1
        if self._depth > 1:
            return
        try:
            if not self._started:
                rank = os.environ.get("RANK", "")
                self.start([int(rank)] if rank.isdigit() else [], cuda.current_gpu())
            name, checksum = _name(kind)
            # A wait is known by its kind and place, and by those of the one before: the first receive
            # of an iteration is far longer when no collective ended the previous one.
            self._waits += 1
            label = (checksum + self._waits * 0x9E3779B1) & SEQUENCE_MASK
            key = (self._label * 31 + label) & SEQUENCE_MASK
            self._label = label
            self._marked = self._mark(_OPEN, key, name, deferrable, size_bytes)
        except Exception as error:
            self.give_up(f"cannot write a marker: {error}")
        if self._sleep is not None:
            sleep, self._sleep = self._sleep, None
            try:
                self._cut_us = sleep()
            except BaseException:  # the trainer's own, from a signal handler, so it must get there
                self.close()
                raise

    def close(self) -> None:
        self._depth = max(self._depth - 1, 0)
        if self._marked and not self._depth:
            self._marked = False
            self._mark_safely(_CLOSE)

    def end_iteration(self) -> None:
        if self._waits:
            self._mark_safely(_END)
            self._iteration += 1
            self._waits = 0

    def _mark_safely(self, event: int) -> None:
        try:
            self._mark(event, 0, b"", False, 0)
        except Exception as error:
            self.give_up(f"cannot write a marker: {error}")

    def _mark(self, event: int, key: int, name: bytes, deferrable: bool, size_bytes: int) -> bool:
        connection, page = self._connection, self._page
        if connection is None or page is None or not connection.connected:
            return False
        stream = None if self._gpu is None else self._stream
        if stream is not None and stream.is_capturing():
            return False
        deferrable = deferrable and self._defers
        advised_ns = self._advised_ns(page, key) if deferrable else 0
        deferral = self._deferral(key) if advised_ns else None
        deferred_us, self._cut_us = self._cut_us if event == _CLOSE else 0, 0
        if deferral is not None:
            deferred_us = deferral.marked_us(self._iteration, advised_ns)
        self._sequence = sequence = (self._sequence + 1) & SEQUENCE_MASK
        offset = pages.RING_OFFSET + sequence % pages.RING_SLOTS * MARKER.size
        now_ns = time.monotonic_ns() if stream is None else 0
        MARKER.pack_into(
            page.bytes, offset, sequence, event, deferrable, key, deferred_us, self._iteration, now_ns, name
        )
        if deferrable:
            units = min(max(math.ceil(size_bytes / pages.SIZE_UNIT_BYTES), 0), 0xFFFF)
            pages.MARKER_SIZE.pack_into(page.bytes, offset + pages.MARKER_SIZE_OFFSET, units)
        if stream is None:
            page.words[pages.REACHED] = sequence
            connection.ring()
        else:
            stream.write(sequence)
            if deferral is not None:
                self._sleep = partial(
                    deferral.sleep, page, sequence, self._iteration, advised_ns, deferred_us
                )
        return True

    def _deferral(self, key: int) -> Deferral:
        if key not in self._deferrals:
            if len(self._deferrals) >= 4 * pages.DEFERRAL_SLOTS:
                self._deferrals.clear()
            self._deferrals[key] = Deferral()
        return self._deferrals[key]

    def _advised_ns(self, page: pages.Page, key: int) -> int:
        plan = page.words[pages.DEFERRAL_PLAN]
        ahead = self._iteration - (plan >> 8)
        if not (0 <= ahead < 8 and plan >> ahead & 1):
            return 0
        advice = page.words[pages.DEFERRALS + key % pages.DEFERRAL_SLOTS]
        return (advice & SEQUENCE_MASK) * 1000 if advice >> 32 == key else 0


signals = Signals()


class _Bubble:
    """A class, because it costs the trainer less than a generator."""

    __slots__ = ("_deferrable", "_kind", "_size_bytes")

    def __init__(self, kind: str, deferrable: bool, size_bytes: int) -> None:
        self._kind, self._deferrable, self._size_bytes = kind, deferrable, size_bytes

    def __enter__(self) -> None:
        signals.open(self._kind, self._deferrable, self._size_bytes)

    def __exit__(self, *_: object) -> None:
        signals.close()


def bubble(
    kind: str = "wait", *, deferrable: bool = False, size_bytes: int = 0
) -> AbstractContextManager[None]:
    """Mark a wait in which the trainer's device has nothing to do.

    Pass `deferrable=True` if the body both posts and awaits an NCCL operation that cannot complete
    before a peer gets there. It may then be posted late, just ahead of the peer, which spares a side
    task from sharing the GPU with NCCL's spinning kernel. Give its `size_bytes` too, so that it is posted
    in time for the transfer.
    """
    return _Bubble(kind, deferrable, size_bytes)


def end_iteration() -> None:
    """Mark the end of a training iteration. Trainers hooked by `attach` do not need it."""
    signals.end_iteration()
