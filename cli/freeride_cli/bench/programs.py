"""The user's own programs, as tasks of the benchmark. Each line that one prints ends a step."""

import itertools
import math
import os
import re
import subprocess
import sys
import termios
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freeride_cli.bench.stamper import PASSED_OVER
from freeride_cli.bench.traces import Trace
from freeride_cli.local.child import Child, command_line, held
from freeride_cli.local.node import Node

_SHOWN_LINES = 10
_TERMINAL_SIZE = 24, 200  # without one, a progress bar draws nothing
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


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
        termios.tcsetwinsize(writer, _TERMINAL_SIZE)
        with open(reader, "rb") as lines, open(writer, "wb") as output:
            started = subprocess.Popen(stamper, stdin=lines, stdout=subprocess.PIPE, start_new_session=True)
            assert started.stdout is not None
            with started.stdout as ready:
                ready.read()
            return node.prepare(held(command), {"PYTHONUNBUFFERED": "1", **environment}, output)


@dataclass(frozen=True)
class Run:
    """A program's trace, when it was let go, and the end of its standard error."""

    trace: Trace
    released_ns: int
    errors: str

    @property
    def first_step_seconds(self) -> float | None:
        ends_ns = self.trace.step_ends_ns()
        return (ends_ns[0] - self.released_ns) / 1e9 if ends_ns else None

    @property
    def lines(self) -> list[str]:
        return [record["line"] for record in self.trace.records() if "line" in record]


def why_no_step(trace: Trace) -> str:
    passed_over = trace.path.with_suffix(PASSED_OVER)
    if passed_over.exists():
        return f"--step-pattern matches none of its lines, such as {passed_over.read_text()!r}"
    return "it has printed no line on its standard output, as it must after each step"


def greatest_difference(pairs: Iterable[tuple[str, str]]) -> float | None:
    """Between the numbers in pairs of lines, as a part of the larger. None if the lines differ otherwise."""
    greatest = 0.0
    for pair in pairs:
        first, second = map(_NUMBER.split, pair)
        if first[::2] != second[::2]:
            return None
        for one, other in zip(map(float, first[1::2]), map(float, second[1::2]), strict=True):
            if one != other:
                if math.isinf(one - other):
                    return None
                greatest = max(greatest, abs(one - other) / max(abs(one), abs(other)))
    return greatest


def compare(alone: Run, beside: Run) -> dict[str, Any]:
    """What a program's row has beyond a reference task's."""
    pairs = list(zip(alone.lines, beside.lines, strict=False))
    return {
        "first_step_seconds": beside.first_step_seconds,
        "alone_first_step_seconds": alone.first_step_seconds,
        "compared_lines": len(pairs),
        "equal_lines": len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))),
        "greatest_difference": greatest_difference(pairs),
        "first_lines": beside.lines[:_SHOWN_LINES],
        "alone_first_lines": alone.lines[:_SHOWN_LINES],
        "errors": beside.errors,
        "alone_errors": alone.errors,
    }


def describe(row: Mapping[str, Any]) -> str:
    """The figures of `compare`, in words."""
    first = (
        f"first step after {row['first_step_seconds']:.1f} s (alone {row['alone_first_step_seconds']:.1f} s)"
    )
    if row["equal_lines"] == row["compared_lines"]:
        return f"{first}; its first {row['compared_lines']} lines are the same as alone"
    difference = row["greatest_difference"]
    how = "" if difference is None else f": their numbers differ by up to {difference * 100:.3g}%"
    return f"{first}; from step {row['equal_lines'] + 1} on, its lines are not the same as alone{how}"
