"""Which of a table's first rows are its header, and which of its columns hold what is wanted."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from freeride_workloads.errors import InputError
from freeride_workloads.records import NUMBER, Record

_ROW_NUMBERS = re.compile(
    r"|unnamed0|index|idx|no|nr|(row|line|edge|record|rating)(id|no|num|number|names?)|row"
)
_ARROW = re.compile(r"(^|\s)(<?[-=]{1,2}>|<-{1,2}|--|[→←↔⇒])(\s|$)")
_BIT = re.compile(r"[01](\.0*(e\+00)?)?")
_FORWARD = ("->", "-->", "=>", "→", "⇒")

Rows = Sequence[list[str]]


@dataclass(frozen=True)
class Column:
    """A wanted column: its role, and the headings that it is known by."""

    role: str
    headings: frozenset[str]

    def is_headed(self, heading: str) -> bool:
        word = _word(heading)
        return word in self.headings or re.sub(r"(node)?(id)?$", "", word) in self.headings


def names_all(row: Sequence[str], columns: Sequence[Column]) -> bool:
    return all(any(map(column.is_headed, row)) for column in columns)


def leading_rows(records: Sequence[Record], columns: Sequence[Column], chosen: Sequence[str]) -> int:
    """How many rows are a header and the titles above it; 0 if they all look like data."""
    wanted, rows = len(columns), [record.fields for record in records]
    names = {name.casefold() for name in chosen if not name.isdecimal()}
    for index, row in enumerate(rows):
        if names_all(row, columns) or (names and names <= {text.casefold() for text in row}):
            return index + 1
        if len(row) >= wanted and all(row[:wanted]) and any(map(NUMBER.fullmatch, row[:wanted])):
            # Words above numbers are a header; words above words may be ids.
            above = rows[index - 1] if index else []
            worded = any(above) and not any(map(NUMBER.fullmatch, above))
            complete = sum(len([*filter(None, each)]) >= wanted for each in rows[:index])
            numbered = len(row) > wanted and len(above) >= wanted and _is_numbered(above, records[index:])
            return (
                index if worded and complete <= 2 and (NUMBER.fullmatch(row[wanted - 1]) or numbered) else 0
            )
    return 0


def aligned(heading: list[str], data: Sequence[Record]) -> list[str]:
    """R writes row names first, and no heading for them."""
    names = [record.fields[0] for record in data]
    if (
        heading
        and all(len(record.fields) == len(heading) + 1 and record.fields[-1] for record in data)
        and len(set(names)) == len(names)
        and (counts_rows(names) or all(record.line.startswith('"') for record in data))
    ):
        return ["", *heading]
    return heading


def counts_rows(values: Sequence[str]) -> bool:
    return any(list(values) == [str(first + n) for n in range(len(values))] for first in (0, 1))


def is_matrix(rows: Rows) -> bool:
    """Whether these are several rows of several fields, all 0 or 1."""
    values = {value for row in rows for value in row}
    return min(len(rows), len(rows[0])) > 2 and all(map(_BIT.fullmatch, values))


def locate(columns: Sequence[Column], heading: Sequence[str], rows: Rows) -> list[int]:
    """Columns by their headings where those are known, and otherwise from the left, after row numbers."""
    named = [next((at for at, text in enumerate(heading) if c.is_headed(text)), None) for c in columns]
    first = 0
    if None in named and 0 not in named and len([*filter(None, heading[1:])]) >= len(columns):
        ids = [row[0] for row in rows]
        if _ROW_NUMBERS.fullmatch(_word(heading[0])):
            first = 1
        elif _word(heading[0]) == "id" and len(set(ids)) == len(ids):
            others = [text for at, text in enumerate(heading) if at and at not in named]
            if not all(_word(text).endswith("id") for text in others[: named.count(None)]):
                role = columns[named.index(None)].role
                raise InputError(f"its column {heading[0]!r} may be the {role}, or only number the rows")
            first = 1
    free = (at for at in itertools.count(first) if at not in named)
    return [next(free) if at is None else at for at in named]


def locate_chosen(chosen: Sequence[str], heading: Sequence[str], width: int) -> list[int]:
    """The user's choice, by heading or by number."""
    known = {str(at + 1): at for at in range(width)}
    known |= {text.casefold(): at for at, text in enumerate(heading) if text and not text.isdecimal()}
    if missing := [name for name in chosen if name.casefold() not in known]:
        headings = f", headed {', '.join(heading)[:200]}" if heading else ""
        raise InputError(f"it has no column {missing[0]!r}, only 1 to {width}{headings}")
    return [known[name.casefold()] for name in chosen]


def arrow_of(rows: Rows) -> str | None:
    """The arrow in rows like `a -> b`. Other uses of arrows in most rows are refused."""
    if 2 * sum(any(map(_ARROW.search, row)) for row in rows) <= len(rows):
        return None
    if len(rows[0]) == 3 and rows[0][1] in _FORWARD:
        return rows[0][1]
    raise InputError("its rows hold arrows, but not as in 'a -> b'")


def _is_numbered(heading: list[str], data: Sequence[Record]) -> bool:
    first = _word(aligned(heading, data)[0])
    return first == "id" or bool(_ROW_NUMBERS.fullmatch(first))


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
