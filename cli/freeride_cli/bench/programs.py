"""The user's own programs, as tasks of the benchmark. Each line that one prints ends a step."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freeride_cli.bench.traces import Trace
from freeride_cli.local.child import Child, command_line, held
from freeride_cli.local.node import Node

_SHOWN_LINES = 10


@dataclass(frozen=True)
class Program:
    """A command, and the pattern of the lines that are its steps."""

    command: str
    step_pattern: str

    def prepare(
        self, node: Node, environment: Mapping[str, str], trace: Path, log: Path
    ) -> tuple[str, Child]:
        """Like `Node.prepare`. Its output is a terminal, for which programs do not hold lines back."""
        stamper = [sys.executable, "-P", "-m", "freeride_cli.bench.stamper", str(trace), self.step_pattern]
        command = ["/bin/sh", "-c", 'exec "$@" 2>>"$0"', str(log), *command_line(self.command)]
        log.touch()
        reader, writer = os.openpty()
        with open(reader, "rb") as lines, open(writer, "wb") as output:
            started = subprocess.Popen(stamper, stdin=lines, stdout=subprocess.PIPE, start_new_session=True)
            assert started.stdout is not None
            with started.stdout as ready:
                ready.read()
            return node.prepare(held(command), environment, output)


@dataclass(frozen=True)
class Start:
    """A program's trace, and when it was let go."""

    trace: Trace
    released_ns: int

    @classmethod
    def now(cls, trace: Trace) -> "Start":
        return cls(trace, time.monotonic_ns())

    @property
    def first_step_seconds(self) -> float | None:
        ends_ns = self.trace.step_ends_ns()
        return (ends_ns[0] - self.released_ns) / 1e9 if ends_ns else None

    @property
    def lines(self) -> list[str]:
        return [record["line"] for record in self.trace.records() if "line" in record]


def compare(alone: Start, beside: Start) -> dict[str, Any]:
    """What a program's row has beyond a reference task's."""
    pairs = list(zip(alone.lines, beside.lines, strict=False))
    return {
        "first_step_seconds": beside.first_step_seconds,
        "alone_first_step_seconds": alone.first_step_seconds,
        "compared_lines": len(pairs),
        "equal_lines": len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))),
        "first_lines": beside.lines[:_SHOWN_LINES],
        "alone_first_lines": alone.lines[:_SHOWN_LINES],
    }


def describe(row: Mapping[str, Any]) -> str:
    """The figures of `compare`, in words."""
    if row["first_step_seconds"] is None:
        return "it took no step beside the trainer"
    first = (
        f"first step after {row['first_step_seconds']:.1f} s (alone {row['alone_first_step_seconds']:.1f} s)"
    )
    if row["equal_lines"] == row["compared_lines"]:
        return f"{first}; its first {row['compared_lines']} lines are the same as alone"
    return f"{first}; from step {row['equal_lines'] + 1} on, its lines are not the same as alone"
