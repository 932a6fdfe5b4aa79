"""`freeride profile`: a task's memory and step time when it runs alone."""

import json
from typing import Annotated

import typer

from freeride_api.quantity import format_bytes
from freeride_api.states import EvictionReason
from freeride_cli.commands import options
from freeride_cli.errors import UserError
from freeride_cli.local import profiler
from freeride_cli.local.child import command_line
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import interrupt_on_sigterm

_MARGIN = 1.2
_STEP_MIB = 256


def profile(
    command: Annotated[list[str], typer.Argument(help="The side task, as words or as one quoted string.")],
    seconds: Annotated[
        float, typer.Option(min=0.1, callback=options.a_number, help="Stop it after this long.")
    ] = 30,
    device: Annotated[int, typer.Option(min=0, help="The index of an idle device.")] = 0,
    backend: options.Backend = options.BackendName.AUTO,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Run a side task alone, and report its peak memory and step time."""
    interrupt_on_sigterm()
    with open_machine(backend) as machine:
        if device >= (count := len(machine.backend.devices())):
            raise UserError(f"--device {device}: this machine has {count}, counted from 0")
        found = profiler.measure(
            machine, command_line(command[0]) if len(command) == 1 else command, device, seconds
        )
    task = found.task
    if found.exit_status:
        raise UserError(f"the command failed with status {found.exit_status}, so there is no profile")
    if task.eviction is not None and task.eviction.reason is not EvictionReason.DELETED:
        raise UserError(f"the command was stopped: {task.eviction.message}")

    suggestion = f"{(int(task.peak_memory_bytes * _MARGIN) // (_STEP_MIB << 20) + 1) * _STEP_MIB}Mi"
    if as_json:
        fields = ("interface", "peak_memory_bytes", "steps", "step_seconds")
        result = {"backend": machine.backend.name, **{name: getattr(task, name) for name in fields}}
        print(json.dumps({**result, "gpu_memory": suggestion}))
        return
    kind = "GPU" if machine.has_gpus else "host"
    print(f"Peak {kind} memory: {format_bytes(task.peak_memory_bytes)} (suggested gpuMemory: {suggestion})")
    if task.step_seconds is None:
        print("Step time: none seen. A program has steps once it calls freeride.steps or freeride.run.")
    else:
        print(f"Step time: {task.step_seconds * 1000:.1f} ms, after {task.steps} steps")
