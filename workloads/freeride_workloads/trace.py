"""When work really ran, by the program's own clocks."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any, Protocol

import torch

from freeride_workloads.errors import InputError

_STANDARD_OUTPUT = 1


class Clock(Protocol):
    """Takes marks in a device's stream of work, and later tells when the device passed them."""

    def mark(self) -> Any: ...

    def passed(self, mark: Any) -> bool: ...

    def read_ns(self, mark: Any) -> int:
        """The mark's `time.monotonic_ns`. Waits for the device to pass it."""


class HostClock:
    """Times work that is done on the CPU."""

    def mark(self) -> int:
        return time.monotonic_ns()

    def passed(self, mark: int) -> bool:
        return True

    def read_ns(self, mark: int) -> int:
        return mark


class CudaClock:
    """The host runs ahead of a GPU, so marks are CUDA events, tied to the host's clock once."""

    def __init__(self) -> None:
        torch.cuda.synchronize()
        self._latest = self.mark()
        self._latest.synchronize()
        self._latest_ns = time.monotonic_ns()

    def mark(self) -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def passed(self, mark: torch.cuda.Event) -> bool:
        return bool(mark.query())

    def read_ns(self, mark: torch.cuda.Event) -> int:
        # CUDA gives intervals as float32 milliseconds: only short ones are exact, so go from mark to mark.
        mark.synchronize()
        self._latest_ns += round(self._latest.elapsed_time(mark) * 1e6)
        self._latest = mark
        return self._latest_ns


def clock_for(device: torch.device) -> Clock:
    return CudaClock() if device.type == "cuda" else HostClock()


class TraceFile:
    """JSON lines, each appended by one write, so that processes can share a file. `-` is standard output."""

    def __init__(self, name: str) -> None:
        try:
            self._descriptor = (
                os.dup(_STANDARD_OUTPUT)
                if name == "-"
                else os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
            )
        except OSError as error:
            raise InputError(f"{name}: cannot write the trace: {error.strerror}") from error

    def append(self, record: Mapping[str, object]) -> None:
        os.write(self._descriptor, json.dumps(record, separators=(",", ":")).encode() + b"\n")

    def close(self) -> None:
        os.close(self._descriptor)
