"""Amounts and durations as Kubernetes writes them. Standard library only."""

import math
import re
from decimal import Decimal

MIB = 1 << 20
GIB = 1 << 30

_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
_DECIMAL = {prefix: Decimal(1000) ** power for power, prefix in enumerate([*"num", "", *"kMGTPE"], start=-3)}
_QUANTITY = re.compile(rf"\+?{_NUMBER}(?:[eE]([+-]?[0-9]{{1,2}})|([KMGTPE]i|[numkMGTPE]?))")
_SECONDS = {"ns": "1e-9", "us": "1e-6", "ms": "1e-3", "s": "1", "m": "60", "h": "3600"}
_DURATION_PART = re.compile(rf"{_NUMBER}({'|'.join(_SECONDS)})")


def parse_quantity(value: str | float) -> Decimal:
    """Any amount that a pod may request, such as `250m`, `1.5Gi` or `2`."""
    match = _QUANTITY.fullmatch(str(value))
    if not match:
        raise ValueError(f"{value!r} is not a quantity; write it like 2, 250m or 4Gi")
    number, exponent, suffix = match.groups()
    if exponent:
        return Decimal(number).scaleb(int(exponent))
    return Decimal(number) * (_BINARY.get(suffix) or _DECIMAL[suffix])


def parse_bytes(value: str | int) -> int:
    """An amount of memory. `500m` is refused: it means half a byte, which nobody does."""
    if not _QUANTITY.fullmatch(str(value)) or str(value).endswith(("n", "u", "m")):
        raise ValueError(f"{value!r} is not an amount of memory; write it like 4Gi, 1.5Gi, 4G or 512Mi")
    return math.ceil(parse_quantity(value))


def format_bytes(amount: int) -> str:
    """A short form for people, such as `9Gi` or `1.25Gi`."""
    for suffix, unit in reversed(_BINARY.items()):
        if amount >= unit:
            return f"{amount / unit:.2f}".rstrip("0").rstrip(".") + suffix
    return str(amount)


def parse_seconds(value: str) -> float:
    """A duration, such as `500ms`, `5m` or `1h30m`."""
    if not value or _DURATION_PART.sub("", value):
        raise ValueError(f"{value!r} is not a duration; write it like 500ms, 30s, 5m or 1h30m")
    parts = _DURATION_PART.findall(value)
    return float(sum(Decimal(number) * Decimal(_SECONDS[unit]) for number, unit in parts))
