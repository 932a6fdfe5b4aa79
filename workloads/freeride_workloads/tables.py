"""Delimited text as people save it: finds the separator, the header and the wanted columns."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from freeride_workloads.errors import InputError
from freeride_workloads.lines import read_lines

MAX_ROWS = 100_000_000
_SAMPLED_LINES = 50
_WHITESPACE = " "
_SEPARATORS = ("\t", ";", ",", "|", _WHITESPACE, "::")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# Comments, empty rows and Excel's hint; but not its errors, such as #REF!, which stand for a lost id.
_SKIPPED = re.compile(r"""[\s"]*(%|#(?!N/A|[A-Z/0]+[!?]))|[\s,;|"]*$|"?sep=.?"?$""")
# A comment, or the attributes that NetworkX writes after an edge.
_REMARK = re.compile(r"\s(#\s|\{).*")


@dataclass(frozen=True)
class Column:
    role: str
    headings: frozenset[str]

    def is_headed(self, heading: str) -> bool:
        word = re.sub(r"[\W_]", "", heading.lower())
        return word in self.headings or re.sub(r"(node)?(id)?$", "", word) in self.headings


class Table:
    """The wanted columns of a file. Iterate once, for each row's line number and values."""

    def __init__(
        self, path: Path, columns: Sequence[Column], header: bool | None, say: Callable[[str], None]
    ) -> None:
        self.path = path
        self._columns = columns
        self._rest = self._content()
        self._head = list(itertools.islice(self._rest, _SAMPLED_LINES))
        self._separator = max(_SEPARATORS, key=self._fit)
        rows = [self._split(line, self._separator) for _, line in self._head]
        skipped = 0 if header is False else self._leading_rows(rows, header)
        if skipped >= len(rows):
            raise InputError(f"{path}: has no rows of data; each must hold {self._wanted()}")

        self._heading = rows[skipped - 1] if skipped else []
        self._positions = self._locate(self._heading)
        if skipped:
            say(f"{path}: taking line {self._head[skipped - 1][0]} as a header; if not, pass --no-header")
        elif header is None and not any(map(_NUMBER.fullmatch, rows[0])):
            say(f"{path}: taking line {self._head[0][0]} as data; if it is a header, pass --header")
        self._head, rows = self._head[skipped:], rows[skipped:]
        usual_width = Counter(map(len, rows)).most_common(1)[0][0]
        self._width = max(usual_width, len(self._heading), len(columns))
        if self._width > len(columns):
            used = ", ".join(
                f"{at + 1} as the {c.role}" for at, c in zip(self._positions, columns, strict=True)
            )
            say(f"{path}: reading column {used}, and no other")
        self.sample = [[row[at] for row in rows if at < len(row)] for at in self._positions]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        needed = max(self._positions) + 1
        for count, (number, line) in enumerate(itertools.chain(self._head, self._rest)):
            if count == MAX_ROWS:
                raise self.fault(number, f"passes the limit of {MAX_ROWS:,} rows; use a smaller file")
            fields = self._split(line, self._separator)
            if not needed <= len(fields) <= self._width:
                fields = self._mend(number, line, fields, needed)
            elif fields == self._heading:  # files that were joined end to end
                continue
            values = [fields[at] for at in self._positions]
            if not all(values):
                raise self.fault(number, f"the {self._columns[values.index('')].role} is empty; fill it in")
            yield number, values

    def fault(self, number: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {number}: {cause}")

    def _content(self) -> Iterator[tuple[int, str]]:
        for number, line in read_lines(self.path):
            if line[:1].isdigit() or not _SKIPPED.match(line):
                yield number, line
            elif line.startswith("%%MatrixMarket"):
                raise self.fault(number, f"Matrix Market is not read; save rows of {self._wanted()}")

    @staticmethod
    def _split(line: str, separator: str) -> list[str]:
        if "#" in line or "{" in line:
            line = line if '"' in line else _REMARK.sub("", line)
        if '"' in line and len(separator) == 1:
            fields = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        else:
            fields = line.split(None if separator == _WHITESPACE else separator)
        return [field.strip() for field in fields]

    def _fit(self, separator: str) -> tuple[int, int]:
        """How well a separator cuts the first lines: into numbers, failing that into enough fields."""
        wanted = len(self._columns)
        rows = [row for _, line in self._head if len(row := self._split(line, separator)) >= wanted]
        return sum(all(map(_NUMBER.fullmatch, row[:wanted])) for row in rows), len(rows)

    def _leading_rows(self, rows: Sequence[list[str]], header: bool | None) -> int:
        """How many rows are a header and the titles above it."""
        wanted = len(self._columns)
        for index, row in enumerate(rows):
            if sum(any(map(column.is_headed, row)) for column in self._columns) == wanted:
                return index + 1
            if len(row) >= wanted and all(row[:wanted]) and any(map(_NUMBER.fullmatch, row[:wanted])):
                # Words above numbers are a header; words above words may be ids.
                worded = index and not any(map(_NUMBER.fullmatch, rows[index - 1]))
                complete = sum(len([*filter(None, above)]) >= wanted for above in rows[:index])
                if worded and complete <= 2 and _NUMBER.fullmatch(row[wanted - 1]):
                    return index
                break
        return 1 if header else 0

    def _locate(self, heading: Sequence[str]) -> list[int]:
        """Columns by their headings where those are known, and otherwise from the left."""
        named = [
            next((at for at, text in enumerate(heading) if column.is_headed(text)), None)
            for column in self._columns
        ]
        # pandas writes its row numbers first, under an empty heading.
        first = 1 if len(heading) > len(self._columns) and not heading[0] else 0
        free = (at for at in itertools.count(first) if at not in named)
        return [next(free) if at is None else at for at in named]

    def _mend(self, number: int, line: str, fields: list[str], needed: int) -> list[str]:
        if len(fields) > self._width and not any(fields[self._width :]):
            return fields
        if len(fields) == 1:
            for separator in _SEPARATORS:
                other = self._split(line, separator)
                if needed <= len(other) <= self._width and all(map(_NUMBER.fullmatch, other)):
                    return other
        raise self.fault(
            number,
            f"{line[:60]!r} has {len(fields)} field(s) where {self._width} are expected; "
            f"each row must hold {self._wanted()}",
        )

    def _wanted(self) -> str:
        return ", ".join(column.role for column in self._columns)
