"""Starts one attempt of a local side task, with its variables, its folders and its log."""

import contextlib
import time
from typing import IO

from freeride import checkpoints, ownership
from freeride_api import names
from freeride_cli.local.child import held
from freeride_cli.local.node import Node
from freeride_cli.local.placement import Place
from freeride_cli.local.sweep import Attempt, Side, Sweep
from freeride_sidecar.model import Task


def start(node: Node, sweep: Sweep, side: Side, place: Place, *, outlives_trainer: bool) -> Attempt:
    """Raises OSError or UserError if it cannot."""
    task, machine = sweep.task, node.machine
    settings, launch = task.settings, task.launch(side.index)
    ours = machine.device_environment(place.device) | machine.gate_environment()
    if names.PRELOAD_ENV in ours and names.PRELOAD_ENV in launch.environment:
        ours[names.PRELOAD_ENV] += f" {launch.environment[names.PRELOAD_ENV]}"
    ours |= machine.quota_environment(place.quota_bytes, settings.thread_percent)
    ours |= _checkpoint_environment(sweep, side.index)
    for folder in launch.folders:
        folder.mkdir(parents=True, exist_ok=True)
    with _log(sweep, side) as output:
        # Python would hold its last lines back from a file, and an eviction would lose them.
        environment = ({"PYTHONUNBUFFERED": "1"} if output else {}) | dict(launch.environment) | ours
        owner, child = node.prepare(held(launch.words), environment, output, launch.working_dir)
    node.admit(
        Task(
            owner,
            side.name,
            place.device,
            place.quota_bytes,
            priority=settings.priority,
            pause_timeout_ns=int(settings.pause_timeout_seconds * 1e9),
            suspend_mode=settings.suspend_mode,
            checkpoint_window_ns=settings.grace_ns,
            host_bytes=place.quota_bytes if settings.parks and machine.has_gpus else 0,
            outlives_trainer=outlives_trainer,
            stays_parked=outlives_trainer or len(machine.visible_devices()) == 1,
        )
    )
    return Attempt(owner, child, time.monotonic())


def _checkpoint_environment(sweep: Sweep, index: int) -> dict[str, str]:
    task, environment = sweep.task, {}
    if folder := task.checkpoint_dir_of(index):
        environment[checkpoints.DIRECTORY_VARIABLE] = str(folder.absolute())
        environment[ownership.UID_VARIABLE] = sweep.uid
    if task.digest:
        environment[ownership.DIGEST_VARIABLE] = task.digest
    if task.settings.resume_changed:
        environment[ownership.RESUME_CHANGED_VARIABLE] = "1"
    if task.settings.interval_seconds is not None:
        environment[checkpoints.INTERVAL_VARIABLE] = str(task.settings.interval_seconds)
    return environment


def _log(sweep: Sweep, side: Side) -> contextlib.AbstractContextManager[IO[bytes] | None]:
    if (path := sweep.task.log_of(side.index)) is None:
        return contextlib.nullcontext()
    heading = f"--- attempt {len(side.attempts) + 1} of {side.name}, {time.strftime('%F %T')}\n"
    with open(path, "a") as file:
        file.write("\n" * bool(file.tell()) + heading)
    return open(path, "ab")
