"""A timeline, whatever it is of and however it is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from freeride_sidecar.model import Span


@dataclass(frozen=True)
class Lane:
    """One device's row of a timeline."""

    title: str
    device: str
    spans: Sequence[Span]  # never empty

    def of_kind(self, kind: str) -> list[Span]:
        return sorted((span for span in self.spans if span.kind == kind), key=lambda span: span.start_ns)

    def training(self) -> list[Span]:
        """What the bubbles leave, from the first of them to the last."""
        bubbles = self.of_kind("bubble")
        return [
            Span(self.device, "training", "training", before.end_ns, after.start_ns)
            for before, after in pairwise(bubbles)
            if before.end_ns < after.start_ns
        ]


@dataclass(frozen=True)
class Timeline:
    """Where each device's time went."""

    title: str
    lanes: Sequence[Lane]

    @property
    def start_ns(self) -> int:
        return min((span.start_ns for lane in self.lanes for span in lane.spans), default=0)


def stage_title(stages: Iterable[int]) -> str:
    return f"Stage {','.join(map(str, stages)) or '?'}"
