"""Sets of completion indexes, written as an Indexed Job writes them: `0-2,5`."""

from collections.abc import Set
from itertools import groupby


def parse_indexes(text: str) -> set[int]:
    indexes: set[int] = set()
    for run in filter(None, text.split(",")):
        first, _, last = run.partition("-")
        indexes.update(range(int(first), int(last or first) + 1))
    return indexes


def format_indexes(indexes: Set[int]) -> str:
    # Within a run, an index and its position rise together.
    groups = groupby(enumerate(sorted(indexes)), lambda at: at[1] - at[0])
    runs = ([index for _, index in run] for _, run in groups)
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
