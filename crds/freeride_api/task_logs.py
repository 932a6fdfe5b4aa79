"""A side pod's log: the SDK's lines of progress in it, and how two pieces of it join."""

import re

PROGRESS = re.compile(
    r"FreeRide: progress steps=(\d{1,18}) total=(\d{1,18}) saved=(\d{1,18}) loaded=(\d{1,18})\r?\n"
)


def without_progress(text: str) -> str:
    """What the program itself wrote. A line of its own that a report interrupted ends there."""
    return PROGRESS.sub(lambda found: "\n" if found.start() and text[found.start() - 1] != "\n" else "", text)


def unseen(shown: str, end: str) -> str:
    """What the kept `end` of a log adds to the text that was `shown` of it. Either may begin in mid-line."""
    if end.rstrip("\n") in shown:
        return ""
    if shown and f"\n{shown}" in end:  # as after --tail
        return end.rpartition(f"\n{shown}")[2]
    overlaps = (size for size in range(min(len(end), len(shown)), 0, -1) if shown.endswith(end[:size]))
    return end[next(overlaps, 0) :]
