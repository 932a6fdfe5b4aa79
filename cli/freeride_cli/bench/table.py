"""The benchmark's rows, for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Column, Table


def with_spread(values: Sequence[float], digits: int) -> str:
    """The mean, and half the range of the repeats."""
    text = f"{sum(values) / len(values):.{digits}%}"
    return text if len(values) == 1 else f"{text} ±{(max(values) - min(values)) * 50:.{digits}f}"


def table(rows: Sequence[Mapping[str, Any]]) -> Table:
    result = Table(
        Column("Task", overflow="fold"),
        "Mode",
        "Sharing",
        box=None,
        caption="± is half the range of the repeats, in points." * (len(rows[0]["repeats"]) > 1),
    )
    for heading in ("Yield", "Slowdown", "Time increase", "Saving"):
        result.add_column(heading, justify="right")
    for row in rows:
        spreads = [
            with_spread([repeat[name] for repeat in row["repeats"]], digits)
            for name, digits in (("yield", 0), ("slowdown", 1), ("time_increase", 1))
        ]
        result.add_row(row["task"], row["mode"], row["sharing"], *spreads, f"{row['cost_saving']:.1%}")
    return result
