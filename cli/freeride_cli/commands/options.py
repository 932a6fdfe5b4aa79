"""Options that several commands share."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from freeride_api.quantity import parse_bytes
from freeride_api.savings import Prices
from freeride_cli.errors import UserError


class BackendName(StrEnum):
    AUTO = "auto"
    NVIDIA = "nvidia"
    CPU = "cpu"


Backend = Annotated[BackendName, typer.Option(help="auto: nvidia if there is a GPU, else cpu.")]
MaxSlowdown = Annotated[float, typer.Option(min=0.01, max=100, help="The budget, in percent.")]
TrainingPrice = Annotated[float, typer.Option(help="Of a training device, for an hour.")]
SidePrice = Annotated[
    float, typer.Option(help="Of the device that side work would otherwise rent, for an hour.")
]


def prices(training_price: float, side_price: float) -> Prices:
    try:
        return Prices(training_price, side_price)
    except ValueError as error:
        raise UserError(str(error)) from None


def memory_bytes(flag: str, amount: str | None) -> int | None:
    try:
        return None if amount is None else parse_bytes(amount)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from None


def check_writable(flag: str, path: Path | None) -> None:
    """Before a long run, not after it."""
    if path is not None and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
        raise UserError(f"{flag}: cannot write {path}; name a file in a folder that exists")
