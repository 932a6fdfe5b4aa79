"""Edge lists and ratings, with the user's ids numbered from 0."""

import argparse
import hashlib
import math
import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy
from numpy.typing import NDArray

from freeride_workloads.tables import Column, Table

_SOURCES = {"source", "src", "from", "start", "node1", "id1", "follower", "sender", "citing", "origin"}
_TARGETS = {"target", "dst", "dest", "destination", "to", "end", "node2", "id2"}
_TARGETS |= {"followee", "followed", "following", "recipient", "receiver", "cited"}
_SOURCE = Column("source", frozenset(_SOURCES))
_TARGET = Column("target", frozenset(_TARGETS))
_USER = Column("user", frozenset({"user", "uid", "customer", "reviewer"}))
_ITEM = Column("item", frozenset({"item", "iid", "movie", "product", "book", "isbn", "asin"}))
_RATING = Column("rating", frozenset({"rating", "score", "stars", "value", "overall"}))
# Spreadsheets and pandas write 7 as 7.0.
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,100})(\.0{1,2})?")
_EXPONENT = re.compile(r"-?\d(?:\.(\d{1,30}))?([eE])\+(\d\d)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LARGEST_RATING = 1e15


@dataclass(frozen=True)
class Edges:
    """A directed graph, as indexes into its nodes' ids."""

    nodes: list[str]
    sources: NDArray[numpy.int32]
    targets: NDArray[numpy.int32]


@dataclass(frozen=True)
class Ratings:
    """Ratings, with indexes into the users' and items' ids."""

    user_ids: list[str]
    item_ids: list[str]
    users: NDArray[numpy.int32]
    items: NDArray[numpy.int32]
    values: NDArray[numpy.float32]


class _Numbering:
    """Numbers ids as they first appear. Among whole numbers, any other id is taken for a broken row."""

    def __init__(self, table: Table, sample: Sequence[str], text_ids: bool) -> None:
        self._table = table
        whole = sum(_whole_number(text) is not None for text in sample)
        self._numeric = not text_ids and 2 * whole >= len(sample)
        self._numbers: dict[str, int] = {}

    def number(self, text: str, line: int) -> int:
        known = self._numbers.get(text)
        if known is not None:
            return known
        if self._numeric:
            whole = _whole_number(text)
            if whole is None:
                raise self._table.fault(
                    line,
                    f"the id {text[:60]!r} is no whole number like the rest; mend it, or pass --text-ids",
                )
            text = str(whole)
        return self._numbers.setdefault(text, len(self._numbers))

    def ids(self) -> list[str]:
        return list(self._numbers)


def _whole_number(text: str) -> int | None:
    if plain := _WHOLE_NUMBER.fullmatch(text):
        return int(plain[1])
    if scientific := _EXPONENT.fullmatch(text):
        # NumPy writes every digit, and R writes 100000 as 1e+05. Excel's 1.23457E+11 has lost some.
        decimals, letter, exponent = scientific.groups("")
        complete = len(decimals) >= int(exponent) or (letter == "e" and len(decimals) < 2)
        if complete and (value := float(text)).is_integer() and abs(value) < 2**53:
            return int(value)
    return None


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns; default: tell from the file",
    )
    parser.add_argument(
        "--columns",
        type=lambda text: [name.strip() for name in text.split(",")],
        default=(),
        metavar="A,B",
        help="the columns to read, by heading or by number from 1; default: tell from the file",
    )
    parser.add_argument(
        "--text-ids", action="store_true", help="take ids as written, even if most are numbers"
    )


def read_edges(
    path: Path,
    say: Callable[[str], None],
    *,
    header: bool | None = None,
    text_ids: bool = False,
    columns: Sequence[str] = (),
) -> Edges:
    """A directed graph. An edge that is repeated counts once."""
    table = Table(path, (_SOURCE, _TARGET), header, say, chosen=columns, text_ids=text_ids)
    nodes = _Numbering(table, [*table.sample[0], *table.sample[1]], text_ids)
    pairs = array("q")
    for line, (source, target) in table:
        pairs.append(nodes.number(source, line) << 32 | nodes.number(target, line))
    ordered = numpy.sort(numpy.frombuffer(pairs, dtype=numpy.int64))
    distinct = ordered[numpy.append(True, ordered[1:] != ordered[:-1])]
    return Edges(nodes.ids(), (distinct >> 32).astype(numpy.int32), distinct.astype(numpy.int32))


def read_ratings(
    path: Path,
    say: Callable[[str], None],
    *,
    header: bool | None = None,
    text_ids: bool = False,
    columns: Sequence[str] = (),
) -> Ratings:
    table = Table(path, (_USER, _ITEM, _RATING), header, say, chosen=columns, text_ids=text_ids)
    user_ids, item_ids = (_Numbering(table, sample, text_ids) for sample in table.sample[:2])
    users, items, values = array("i"), array("i"), array("f")
    for line, (user, item, rating) in table:
        users.append(user_ids.number(user, line))
        items.append(item_ids.number(item, line))
        values.append(_rating(table, line, rating))
    return Ratings(user_ids.ids(), item_ids.ids(), *map(numpy.array, (users, items, values)))


def _rating(table: Table, line: int, text: str) -> float:
    if "," in text and _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise table.fault(
            line, f"the comma in {text!r} could mark thousands or decimals; write it without one"
        )
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST_RATING:
        raise table.fault(line, f"the rating {text[:60]!r} is not a usable number; mend or remove the row")
    return value


def digest(*columns: NDArray[numpy.generic]) -> str:
    """Tells a checkpoint's input from another."""
    hashed = hashlib.sha256()
    for column in columns:
        hashed.update(column.data)
    return hashed.hexdigest()
