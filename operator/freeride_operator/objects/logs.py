"""The end of a side pod's log, and what the SDK has said in it where there is no sidecar to tell."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from freeride_api.task_logs import PROGRESS, unseen, without_progress

KEPT_CHARACTERS = 2048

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
    """The last lines that a program wrote, and the latest report in its log."""

    text: str = ""
    report: LoopReport | None = None
    stamp: str = ""  # the kubelet's, of the latest line that was read
    killed: bool = False  # it was still running when its grace period ended

    def continued(self, stamped: str) -> "LogEnd":
        """With more of the log, in which the kubelet has begun each line with its time."""
        begins = next((each for each in _STAMP.finditer(stamped) if each[1] > self.stamp), None)
        if begins is None:
            return self
        # A read that met its limit ends in mid-line, and the next one has all of that line.
        new, report = (
            stamped[begins.start() : stamped.rfind("\n") + 1] or stamped[begins.start() :],
            self.report,
        )
        if found := list(PROGRESS.finditer(new)):
            at = _STAMP.match(new, new.rfind("\n", 0, found[-1].start()) + 1)
            report = _report(found[-1], datetime.fromisoformat(at[1]) if at else None)
        text = self.text + without_progress(_STAMP.sub("", new))
        return replace(self, text=text[-KEPT_CHARACTERS:], report=report, stamp=max(_STAMP.findall(new)))

    def ended(self, output: str) -> "LogEnd":
        """With the kubelet's last lines of it. Reports may have crowded out of those what was read before."""
        found = list(PROGRESS.finditer(output))
        known = [each for each in found if self.report and _report(each, self.report.at) == self.report]
        text = without_progress(output[known[-1].end() :] if known else output)
        text = self.text + unseen(self.text, text) if known else text
        report = _report(found[-1], None) if found else self.report
        return replace(self, text=text[-KEPT_CHARACTERS:], report=report)


def _report(found: re.Match[str], at: datetime | None) -> LoopReport:
    steps, total, saved, loaded = map(int, found.groups())
    return LoopReport(steps, total, saved, loaded, at)
