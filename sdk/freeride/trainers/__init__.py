"""Hooks for the trainers that FreeRide knows."""

from typing import Any

from freeride.signals import signals
from freeride.trainers import torch_pipelining


def attach(trainer: Any) -> None:
    """Signal the bubbles of a `torch.distributed.pipelining` schedule.

    It never raises: what cannot be hooked gets a warning and trains on untouched.
    """
    try:
        torch_pipelining.attach(trainer)
    except Exception as error:
        signals.give_up(f"cannot hook {type(trainer).__name__}: {error}")


def detach(trainer: Any) -> None:
    """Undo `attach`."""
    torch_pipelining.detach(trainer)
