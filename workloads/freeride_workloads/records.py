"""Cuts the lines of a delimited file into fields, and finds the separator that does so."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from freeride_workloads.errors import InputError
from freeride_workloads.lines import read_lines

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
SAMPLED_ROWS = 50

_MOST_SAMPLED_LINES = 2000
_WHITESPACE = " "
_SEPARATORS = ("\t", ";", ",", "|", _WHITESPACE, "::")
# Empty rows, and Excel's hint.
_BLANK = re.compile(r"""[\s,;|"]*$|"?sep=.?"?$""")
# Not Excel's errors, which stand for a lost id.
_MARK = re.compile(r"""[\s"]*(%|#(?!N/A|(REF|NAME|VALUE|NUM|NULL|DIV/0|SPILL|CALC)[!?]))""")
# A comment, or the attributes that NetworkX writes after an edge.
_REMARK = re.compile(r"\s#\s|[\s,;|]\{['}]")
# Digits that are grouped by no-break spaces, at which `str.split` would cut.
_THOUSANDS = re.compile(r"\d[\xa0\u202f]\d{3}")
_OTHER_FORMATS = {
    "Matrix Market": r"%%MatrixMarket",
    "JSON": r"""\{\s*(["']|$)|\[\s*([\[{]|$)""",
    "a list in brackets": r"[\[(]+[^\])]*,[^\[(]*[\])]+(,|$)",
    "XML": r"<(\?xml|!DOCTYPE|graphml|gexf|html)",
    "DOT or GML": r"(strict\s+)?(di)?graph\b[^,;\t]*[{\[]|graph$|Creator\s+\"",
    "Pajek": r"\*([Vv]ertices|[Nn]etwork)\b",
    "DIMACS": r"p\s+(edge|sp|col|max|min)\s+\d+\s+\d+$",
}


class Record(NamedTuple):
    """One row of a delimited file, cut into fields."""

    number: int  # of its first line
    line: str
    fields: list[str]
    marked: bool  # with # or %, so it may be a comment


class Records:
    """The records of a file that should each have `wanted` fields or more. Iterate once."""

    def __init__(self, path: Path, wanted: int, text_ids: bool) -> None:
        self._path, self._wanted, self._text_ids = path, wanted, text_ids
        self._rest = read_lines(path)
        self._head: list[tuple[int, str]] = []
        rows = 0
        for number, line in itertools.islice(self._rest, _MOST_SAMPLED_LINES):
            self._head.append((number, line))
            rows += not (_BLANK.match(line) or _MARK.match(line))
            if rows == SAMPLED_ROWS:
                break
        self._separator = max(_SEPARATORS, key=self._fit)

    def __iter__(self) -> Iterator[Record]:
        return self._cut(itertools.chain(self._head, self._rest), self._separator)

    def other_format(self) -> str | None:
        """The name of the file's format, if it is a well-known one that is no table."""
        # DIMACS begins its comments with a c.
        lines = [line.strip() for _, line in self._head if not re.match(r"\s*(c\s|//|$)", line)]
        first = lines[:1] + [line for line in lines if not _MARK.match(line)][:1]
        matching = (name for name, start in _OTHER_FORMATS.items() for line in first if re.match(start, line))
        return next(matching, None)

    def by_other_separators(self, line: str) -> Iterator[list[str]]:
        return (self._split(line, separator) for separator in _SEPARATORS if '"' not in line)

    def _fit(self, separator: str) -> tuple[int, int, int]:
        """How well a separator cuts the first lines: into numbers, failing that into enough fields."""
        numeric = plain = marked = 0
        try:
            for record in self._cut(self._head, separator):
                if len(fields := record.fields) >= self._wanted:
                    numeric += all(map(NUMBER.fullmatch, fields[: self._wanted]))
                    plain += not record.marked
                    marked += record.marked and not is_set_off(record)
        except InputError:  # the sample may end inside a quoted field
            pass
        return numeric, plain, marked

    def _cut(self, lines: Iterable[tuple[int, str]], separator: str) -> Iterator[Record]:
        lines = iter(lines)
        for number, line in lines:
            usual = line[:1].isalnum() and line[:4] != "sep="
            if not usual and _BLANK.match(line):
                continue
            marked = not usual and bool(_MARK.match(line))
            if '"' in line and len(separator) == 1:
                # A comment's quotes need not be closed.
                more = () if marked and line.lstrip()[0] != '"' else (text for _, text in lines)
                fields = self._unquote(number, line, more, separator)
            else:
                fields = self._split(line, separator)
            yield Record(number, line, fields, marked)

    def _split(self, line: str, separator: str) -> list[str]:
        by = None if separator == _WHITESPACE else separator
        if by is None and "\t" in line and not line.isascii() and _THOUSANDS.search(line):
            by = "\t"
        if "#" in line or "{" in line:
            for remark in itertools.islice(_REMARK.finditer(line), self._wanted + 1):
                before = [field.strip() for field in line[: remark.start()].split(by)]
                # Within a field, as in "Room # 12", it is part of an id.
                apart = by is None or remark[0][0] == by or not before[-1]
                if len([*filter(None, before)]) >= self._wanted and (
                    apart or (NUMBER.fullmatch(before[-1]) and not self._text_ids)
                ):
                    return before
        return [field.strip() for field in line.split(by)]

    def _unquote(self, number: int, line: str, more: Iterable[str], separator: str) -> list[str]:
        reader = csv.reader([line.strip(" "), ""], delimiter=separator, skipinitialspace=True)
        fields = next(reader)
        if reader.line_num > 1 and more:
            # Strictly, or a stray quote would swallow the rows up to the next one.
            lines = (text + "\n" for text in itertools.chain([line.lstrip(" ")], more))
            try:
                fields = next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                raise InputError(
                    f"{self._path}, line {number}: opens a quote that is not closed; close or remove it"
                ) from None
        if separator == _WHITESPACE and " # " in line and '"#"' not in line and "#" in fields[self._wanted :]:
            del fields[fields.index("#", self._wanted) :]
        return [field.strip() for field in fields]


def is_set_off(record: Record) -> bool:
    """Whether its mark stands apart, as in "# note", and unlike in "#python" or in quotes."""
    return bool(re.match(r"\s*[#%]+(\s|$)", record.line))
