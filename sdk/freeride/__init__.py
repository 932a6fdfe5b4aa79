"""The FreeRide SDK: hooks for pipeline trainers, and an API for side tasks.

It depends on the standard library alone, and does nothing where no sidecar is configured.
"""

from freeride import opened_files
from freeride.checkpoints import Checkpoints
from freeride.exclusion import exclusive
from freeride.huggingface import train
from freeride.lightning import fit
from freeride.outputs import output
from freeride.pages import State
from freeride.side_task import SideTask, run, steps
from freeride.signals import bubble, end_iteration
from freeride.trainers import attach, detach

__all__ = [
    "Checkpoints",
    "SideTask",
    "State",
    "attach",
    "bubble",
    "detach",
    "end_iteration",
    "exclusive",
    "fit",
    "output",
    "run",
    "steps",
    "train",
]

opened_files.watch()
