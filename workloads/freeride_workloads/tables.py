"""Delimited text as people save it: its rows of data, without titles, header and comments."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from freeride_workloads import columns as layout
from freeride_workloads.columns import Column as Column
from freeride_workloads.errors import InputError
from freeride_workloads.records import NUMBER, SAMPLED_ROWS, Record, Records, is_set_off

MAX_ROWS = 100_000_000
_MOST_SAMPLED_RECORDS = 2000


class Table:
    """The wanted columns of a file. Iterate once, for each row's line number and values."""

    def __init__(
        self,
        path: Path,
        columns: Sequence[Column],
        header: bool | None,
        say: Callable[[str], None],
        *,
        chosen: Sequence[str] = (),
        text_ids: bool = False,
    ) -> None:
        self.path = path
        self._columns, self._say = columns, say
        if chosen and not len(chosen) == len(set(chosen)) == len(columns):
            raise InputError(f"--columns must name {len(columns)} different ones: {self._wanted()}")
        self._records = Records(path, len(columns), text_ids)
        if name := self._records.other_format():
            raise InputError(f"{path}: looks like {name}, which is not read; save rows of {self._wanted()}")
        self._rest = iter(self._records)
        self._told: set[bool] = set()
        self._heading: list[str] = []
        self._first_row: Record | None = None  # unless a header, or the user, has said that it is data
        data = self._read_head(header, chosen, text_ids)
        rows = [record.fields for record in data]
        self._width = max(_usual_width(data), len(self._heading), len(columns))
        self._arrow: str | None = None
        try:
            self._positions = self._locate(chosen, rows)
        except InputError as error:
            raise InputError(
                f"{path}: {error}; name the columns of {self._wanted()} with --columns, by heading or number"
            ) from None
        self.sample = [[row[at] for row in rows if at < len(row)] for at in self._positions]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        needed, count = max(self._positions) + 1, 0
        for record in itertools.chain(self._head, self._rest):
            number, line, fields, marked = record
            if fields == self._header_row:  # files that were joined end to end
                continue
            if marked and self._skips(record):
                continue
            if (count := count + 1) > MAX_ROWS:
                raise self.fault(number, f"passes the limit of {MAX_ROWS:,} rows; use a smaller file")
            if not needed <= len(fields) <= self._width:
                fields = self._mend(number, line, fields, needed)
            if self._arrow and fields[1] != self._arrow:
                raise self.fault(number, f"{line[:60]!r} is not like the rest, 'a {self._arrow} b'")
            values = [fields[at] for at in self._positions]
            if not all(values):
                raise self.fault(number, f"the {self._columns[values.index('')].role} is empty; fill it in")
            yield number, values
        if self._first_row and count > 1 and self._first_row.fields[-1] == str(count - 1):
            self._doubt_first_row(self._first_row, "if it counts the rows below it")

    def fault(self, number: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {number}: {cause}")

    def _read_head(self, header: bool | None, chosen: Sequence[str], text_ids: bool) -> list[Record]:
        """Find the header, and give the first rows of data."""
        head, plain = [], []
        for record in itertools.islice(self._rest, _MOST_SAMPLED_RECORDS):
            head.append(record)
            plain += [] if record.marked else [record]
            if len(plain) == SAMPLED_ROWS:
                break
        numbers = sum(bool(NUMBER.fullmatch(record.fields[0])) for record in plain)
        self._begins_with_numbers = not text_ids and 2 * numbers >= len(plain) > 0
        likely = [record for record in plain or head if not is_set_off(record)]
        self._width = _usual_width([record for record in likely if len(record.fields) >= len(self._columns)])
        rows = [record for record in head if not record.marked or self._is_row(record)]
        leading = (
            0 if header is False else layout.leading_rows(rows, self._columns, chosen) or int(bool(header))
        )
        if not (data := rows[leading:]):
            raise InputError(f"{self.path}: has no rows of data; each must hold {self._wanted()}")

        self._header_row = rows[leading - 1].fields if leading else []
        self._heading = layout.aligned(self._header_row, data)
        self._head, self._body_start = head, data[0].number
        if leading:
            self._body_start = number = rows[leading - 1].number
            self._head = [record for record in head if record.number > number]
            self._say(f"{self.path}: taking line {number} as a header; if not, pass --no-header")
        elif header is not False and (above := [r.fields for r in head if r.number < data[0].number]):
            # NumPy and SNAP write their header as a comment.
            heading = above[-1][1:] if above[-1][0] in ("#", "%") else above[-1]
            if len(heading) == self._width and layout.names_all(heading, self._columns):
                self._heading = heading
        if header is None and not self._heading:
            self._first_row = first = data[0]
            if not any(map(NUMBER.fullmatch, first.fields)):
                self._doubt_first_row(first, "if it is a header")
            elif "," in first.line and first.fields == [str(at) for at in range(len(first.fields))]:
                self._doubt_first_row(first, "if it numbers the columns, as pandas does")
        return data

    def _doubt_first_row(self, row: Record, condition: str) -> None:
        self._say(f"{self.path}: taking line {row.number} as data; {condition}, pass --header")

    def _locate(self, chosen: Sequence[str], rows: Sequence[list[str]]) -> list[int]:
        if chosen:
            return layout.locate_chosen(chosen, self._heading, self._width)
        if not layout.names_all(self._heading, self._columns) and (arrow := layout.arrow_of(rows)):
            if len(self._columns) != 2:
                raise InputError("its rows hold arrows")
            self._arrow, self._width = arrow, 3
            return [0, 2]
        if layout.is_matrix(rows) and not layout.names_all(self._heading, self._columns):
            raise InputError("it looks like an adjacency matrix, which is not read: save a row for each edge")
        positions = layout.locate(self._columns, self._heading, rows)
        if self._width > len(self._columns):
            used = ", ".join(
                f"{at + 1} as the {c.role}" for at, c in zip(positions, self._columns, strict=True)
            )
            self._say(f"{self.path}: reading column {used}, and no other; --columns chooses others")
            if 0 in positions and len(rows) > 2 and layout.counts_rows([row[0] for row in rows]):
                role = self._columns[positions.index(0)].role
                self._say(
                    f"{self.path}: column 1 may only number the rows; if it is no {role}, pass --columns"
                )
        return positions

    def _has_shape_of_row(self, record: Record) -> bool:
        filled = len([*filter(None, record.fields)])
        return filled >= len(self._columns) and filled <= self._width <= len(record.fields)

    def _is_row(self, record: Record) -> bool:
        """Whether a line that begins with # or % is data, or a header, and so no comment."""
        if not self._has_shape_of_row(record) or is_set_off(record):
            return False
        heads_numbers = record.fields[0] == "#" and self._width > len(self._columns)
        return heads_numbers or record.line.lstrip().startswith('"') or not self._begins_with_numbers

    def _skips(self, record: Record) -> bool:
        """Whether a marked line is a comment. Say so, once, where it could be either."""
        comment = not self._is_row(record)
        if not comment:
            doubtful = not record.line.lstrip().startswith('"')
            how = "as data; a comment needs a space after its mark"
        else:
            if is_set_off(record):
                among_rows = record.number >= self._body_start and not self._begins_with_numbers
                doubtful = among_rows and self._has_shape_of_row(record)
            else:
                doubtful = len([*filter(None, record.fields)]) >= len(self._columns)
            how = "as comments; put quotes around an id that begins so"
        if doubtful and comment not in self._told:
            self._told.add(comment)
            self._say(f"{self.path}: taking line {record.number}, {record.line[:40]!r}, and its like {how}")
        return comment

    def _mend(self, number: int, line: str, fields: list[str], needed: int) -> list[str]:
        if len(fields) > self._width and not any(fields[self._width :]):
            return fields
        if len(fields) == 1:
            for other in self._records.by_other_separators(line):
                if needed <= len(other) <= self._width and all(map(NUMBER.fullmatch, other)):
                    return other
        raise self.fault(
            number,
            f"{line[:60]!r} has {len(fields)} field(s) where {self._width} are expected; "
            f"each row must hold {self._wanted()}",
        )

    def _wanted(self) -> str:
        return ", ".join(column.role for column in self._columns)


def _usual_width(records: Sequence[Record]) -> int:
    widths = Counter(len(record.fields) for record in records)
    return widths.most_common(1)[0][0] if widths else 0
