"""The benchmark's rows, as a picture."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def _series(row: Mapping[str, Any]) -> str:
    return f"{row['mode']}, {row['sharing']}" + (", NCCL receive waiting" if row["nccl_receive"] else "")


def draw(rows: Sequence[Mapping[str, Any]], budget: float, title: str, path: Path) -> None:
    tasks = list(dict.fromkeys(row["task"] for row in rows))
    series = list(dict.fromkeys(map(_series, rows)))
    figure = Figure(figsize=(9, 6), layout="constrained")
    above, below = figure.subplots(2, 1, sharex=True)
    width = 0.8 / len(series)
    for axes, name in ((above, "yield"), (below, "slowdown")):
        for index, label in enumerate(series):
            own = [row for row in rows if _series(row) == label]
            places = [tasks.index(row["task"]) - 0.4 + (index + 0.5) * width for row in own]
            axes.bar(places, [100 * row[name] for row in own], width, label=label if axes is above else None)
            for place, row in zip(places, own, strict=True):
                repeats = [100 * repeat[name] for repeat in row["repeats"]]
                axes.plot([place] * len(repeats), repeats, ".-", color="black", linewidth=0.6, markersize=3)
        axes.set_ylabel(f"{name.capitalize()} (%)")
        axes.spines[["top", "right"]].set_visible(False)
    if max(row["slowdown"] for row in rows) > 0.05:
        below.set_yscale("symlog", linthresh=2)
    below.axhline(100 * budget, color="grey", linestyle="--", label="budget")
    labels = [textwrap.fill(task[-120:], 90 // len(tasks)) for task in tasks]  # a command's end says most
    below.set_xticks(range(len(tasks)), labels, parse_math=False)
    above.set_title(title, fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
