"""A timeline for a terminal: one lane for each device."""

from collections.abc import Sequence

from rich.text import Text

Intervals = Sequence[tuple[int, int]]

_TRAINING, _SIDE, _IDLE = ("█", "blue"), ("▒", "green"), ("·", "dim")


def legend() -> Text:
    return Text.assemble(_TRAINING, " training   ", _SIDE, " side work   ", _IDLE, " idle")


def lane(training: Intervals, side: Intervals, start_ns: int, end_ns: int, cells: int) -> Text:
    text = Text(no_wrap=True)
    for cell in range(cells):
        left, right = (start_ns + (end_ns - start_ns) * edge // cells for edge in (cell, cell + 1))
        trained_ns, side_ns = (
            sum(max(min(end, right) - max(start, left), 0) for start, end in each)
            for each in (training, side)
        )
        shares = {_TRAINING: trained_ns, _SIDE: side_ns, _IDLE: right - left - trained_ns - side_ns}
        text.append(*max(shares, key=shares.__getitem__))
    return text
