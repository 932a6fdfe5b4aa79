"""Runs a side task alone under the real sidecar, which sees its memory and its steps."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from freeride_cli.local.child import held
from freeride_cli.local.machine import Machine
from freeride_cli.local.node import Node
from freeride_sidecar.model import Harvest, Task, TaskSnapshot
from freeride_sidecar.scheduling.arbiter import Tuning


@dataclass(frozen=True)
class Profile:
    """What a task used when it ran alone, and how it ended."""

    task: TaskSnapshot
    exit_status: int | None  # None if it was still running at the end


def measure(machine: Machine, command: Sequence[str], device_index: int, seconds: float) -> Profile:
    device = machine.backend.devices()[device_index]
    # No launch gate: the step gate then waits for the GPU after each step, and so times it truly.
    environment = machine.device_environment(device.id) | machine.quota_environment(device.total_bytes)
    with (
        Node(machine, Harvest(headroom_bytes=0), Tuning(unshared=True)) as node,
        os.fdopen(os.dup(2), "wb") as output,  # standard output is for the profile
    ):
        owner, child = node.prepare(held(command), environment, output)
        node.admit(Task(owner, "profiled", device.id, device.total_bytes))
        stop_at = time.monotonic() + seconds
        with contextlib.suppress(KeyboardInterrupt):
            while not node.task(owner).ended and time.monotonic() < stop_at:
                time.sleep(0.05)
        (last,) = node.dismiss([owner])
    return Profile(last, child.status if last.eviction is None else None)
