"""The end of a side pod's log, and what the SDK has said in it where there is no sidecar to tell."""

import re
from dataclasses import dataclass
from datetime import datetime

KEPT_CHARACTERS = 2048

_PROGRESS = re.compile(
    r"FreeRide: progress steps=(\d{1,18}) total=(\d{1,18}) saved=(\d{1,18}) loaded=(\d{1,18})"
)
_STAMP = re.compile(r"^(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)) ", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class LoopReport:
    """A loop's steps: done, in all, in its latest checkpoint, and in the one that it began from."""

    steps: int
    total: int
    saved: int
    loaded: int
    at: datetime | None = None


@dataclass(frozen=True, slots=True)
class LogEnd:
    """The last lines of a log, and the latest report among them."""

    text: str = ""
    report: LoopReport | None = None

    @classmethod
    def from_text(cls, text: str, *, stamped: bool = False) -> "LogEnd":
        """`stamped` says that the kubelet has begun each line with its time."""
        report = None
        if found := list(_PROGRESS.finditer(text)):
            stamp = _STAMP.match(text, text.rfind("\n", 0, found[-1].start()) + 1) if stamped else None
            steps, total, saved, loaded = map(int, found[-1].groups())
            report = LoopReport(
                steps, total, saved, loaded, datetime.fromisoformat(stamp[1]) if stamp else None
            )
        return cls((_STAMP.sub("", text) if stamped else text)[-KEPT_CHARACTERS:], report)
