"""Tables and lines in which whatever came from the cluster is plain text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_UNWRAPPED = 10_000


def console() -> Console:
    """Like kubectl, it does not wrap what goes to a pipe."""
    return Console(highlight=False, width=None if Console().is_terminal else _UNWRAPPED)


def text(value: object, style: str = "") -> Text:
    words = "-" if value is None or value == "" else str(value)
    return Text("".join(each if each.isprintable() else " " for each in words), style)


def warnings(messages: Iterable[str]) -> list[Text]:
    return [text(f"Warning: {message}.", "bold yellow") for message in messages]


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return result


def stages(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
