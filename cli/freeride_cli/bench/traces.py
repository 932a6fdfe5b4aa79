"""The trainer's and the side tasks' own timestamps, from which every figure comes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class TrainedIteration:
    """One iteration of one stage, as the trainer's trace records it."""

    stage: int
    number: int
    start_ns: int
    end_ns: int
    compute: tuple[tuple[int, int], ...]  # from input ready to result done
    waits_ns: tuple[int, ...] = ()  # when each wait began, where the trainer says
    # Where iterations differ: what its busy and its idle time should be in proportion to.
    due: tuple[float, float] = (1, 1)
    first_kernel_ns: int | None = None  # from the wait's end until one tiny kernel had run

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """From one line of a trainer's trace."""
        return cls(
            record["stage"],
            record["iteration"],
            record["start_ns"],
            record["end_ns"],
            tuple(map(tuple, record["compute"])),
            tuple(record.get("waits_ns", ())),
            tuple(record.get("due", cls.due)),
            record.get("first_kernel_ns"),
        )

    @property
    def total_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def busy_ns(self) -> int:
        return sum(end - start for start, end in self.compute)

    @property
    def idle_ns(self) -> int:
        return self.total_ns - self.busy_ns


class Trace:
    """The complete lines of a file that is still being written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._records: list[dict[str, Any]] = []
        self._offset = 0
        path.write_bytes(b"")

    def records(self) -> list[dict[str, Any]]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        complete = text[: text.rfind(b"\n") + 1]
        self._offset += len(complete)
        self._records += map(json.loads, complete.splitlines())
        return self._records

    def iterations(self) -> list[TrainedIteration]:
        return [TrainedIteration.from_record(record) for record in self.records()]

    def step_ends_ns(self) -> list[int]:
        return [record["end_ns"] for record in self.records()]
