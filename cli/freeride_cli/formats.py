"""Figures as people read them."""

from collections.abc import Mapping

from freeride_api.states import Overhead

_MEANINGS: Mapping[str, str] = {
    Overhead.REST: " (to measure the slowdown)",
    Overhead.RATION: " (to keep the budget)",
    Overhead.MARGIN: " (around grants)",
    Overhead.UNGATED: " (for want of a gate)",
    Overhead.UNUSED: " (granted, but no task worked)",
}


def percent(fraction: float | None, digits: int = 1) -> str:
    return "-" if fraction is None else f"{fraction:z.{digits}%}"


def rise(fraction: float | None) -> str:
    """A slowdown or a time increase. Side work cannot speed training up, so a fall is only noise."""
    return "within noise" if fraction is not None and fraction < 0 else percent(fraction)


def duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.0f} s" if seconds < 3600 else f"{seconds / 3600:.1f} h"


def overhead(seconds: Mapping[str, float], bubble_seconds: float) -> str:
    """A sentence that names the overhead's parts, the largest first; or none, if all are negligible."""
    parts = [
        f"{percent(seconds[part] / bubble_seconds, 0)} {part}{_MEANINGS.get(part, '')}"
        for part in sorted(seconds, key=lambda part: -seconds[part])
        if seconds[part] > 0.005 * bubble_seconds > 0
    ]
    return f"Overhead, of all bubble time: {', '.join(parts)}." if parts else ""
