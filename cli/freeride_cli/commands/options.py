"""Options that several commands share."""

import math
import os
import tempfile
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from freeride_api.quantity import MIB, parse_bytes, parse_seconds
from freeride_api.savings import Prices
from freeride_cli.errors import UserError

_MOST_MEMORY_BYTES = 64 << 40
_MOST_SECONDS = 168 * 3600


def a_number(value: float) -> float:
    """An option's callback. No comparison with nan is true, so it passes for being within any range."""
    if math.isnan(value):
        raise typer.BadParameter("nan is not a number.")
    return value


class BackendName(StrEnum):
    """The values of `--backend`."""

    AUTO = "auto"
    NVIDIA = "nvidia"
    CPU = "cpu"


Backend = Annotated[BackendName, typer.Option(help="auto: nvidia if there is a GPU, else cpu.")]
MaxSlowdown = Annotated[
    float, typer.Option(min=0.01, max=100, callback=a_number, help="The budget, in percent.")
]
TrainingPrice = Annotated[float, typer.Option(help="Of a training device, for an hour.")]
SidePrice = Annotated[
    float, typer.Option(help="Of the device that side work would otherwise rent, for an hour.")
]


def prices(training_price: float, side_price: float) -> Prices:
    if not 1e-9 <= training_price <= 1e12:
        raise UserError(f"--training-price {training_price}: give a price above 0, like 2.5")
    if not 0 <= side_price <= 1e12:
        raise UserError(f"--side-price {side_price}: give a price of 0 or more, like 2.5")
    return Prices(training_price, side_price)


def memory_bytes(flag: str, amount: str | None, *, may_be_zero: bool = True) -> int | None:
    if amount is None:
        return None
    try:
        found = parse_bytes(amount)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from None
    if found < MIB and (found or not may_be_zero):
        raise UserError(f"{flag}: {amount} means {found} bytes; give 1Mi or more, with a unit, like 60Gi")
    if found > _MOST_MEMORY_BYTES:
        raise UserError(f"{flag}: {amount} is more than any device has; write it like 60Gi or 512Mi")
    return found


def seconds(flag: str, duration: str, least: float = 0) -> float:
    try:
        found = parse_seconds(duration)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from None
    if not least <= found <= _MOST_SECONDS:
        raise UserError(f"{flag}: {duration} must be from {least * 1000:g}ms to {_MOST_SECONDS // 3600}h")
    return found


def make_writable_folder(flag: str, path: Path) -> None:
    """Only a write tells: permissions say nothing of a read-only or a full disk."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path, prefix=".probe-", buffering=0) as probe:
            probe.write(b"\n")
    except OSError as error:
        raise UserError(f"{flag}: cannot write in {path} ({error.strerror}); name another folder") from None


def check_writable(flag: str, path: Path | None) -> None:
    """Before a long run, not after it."""
    if path is None:
        return
    if path == Path("-"):
        raise UserError(f"{flag}: - is not taken for the standard output; name a file, or /dev/stdout")
    place = path if os.path.exists(path) else f"{path.parent}/"
    if os.path.isdir(path) or not os.access(place, os.W_OK):
        raise UserError(f"{flag}: cannot write {path}; name a file in a folder that exists")


def check_outputs(paths: Mapping[str, Path | None]) -> None:
    """Each option's file can be written, and will not overwrite another's."""
    flags: dict[object, str] = {}
    for flag, path in paths.items():
        check_writable(flag, path)
        if path is None or (path.exists() and not path.is_file()):
            continue
        identity = (path.stat().st_dev, path.stat().st_ino) if path.exists() else os.path.realpath(path)
        if (first := flags.setdefault(identity, flag)) != flag:
            raise UserError(f"{first} and {flag} both name {path}; give each a file of its own")
