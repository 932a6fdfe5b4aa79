import json
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from freeride_api.savings import Prices
from freeride_cli.commands import options
from freeride_cli.errors import UserError
from freeride_cli.local import report as reports
from freeride_cli.local.launcher import Launcher, SideSettings
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import Node
from freeride_cli.timeline import output
from freeride_cli.timeline.recorder import Recorder
from freeride_sidecar.assignment import Harvest, Sharing, SuspendMode


def run(
    train: Annotated[str, typer.Option(help="The training command, for a shell.")],
    side: Annotated[list[str] | None, typer.Option(help="A side task's command. May repeat.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write the report here, as JSON.")] = None,
    timeline: Annotated[Path | None, typer.Option(help="Write a timeline here, as a web page.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Write a timeline here, for Perfetto.")] = None,
    backend: options.Backend = options.BackendName.AUTO,
    max_slowdown_percent: options.MaxSlowdown = 1.0,
    sharing: Annotated[
        Sharing, typer.Option(help="Shared puts the trainer under MPS too.")
    ] = Sharing.ISOLATED,
    trainer_memory: Annotated[str | None, typer.Option(help="Always left to the trainer, like 60Gi.")] = None,
    memory_headroom: Annotated[str | None, typer.Option(help="Kept free. Default: 2Gi on a GPU.")] = None,
    gpu_memory: Annotated[str | None, typer.Option(help="Each side task's quota, like 4Gi.")] = None,
    gpu_thread_percent: Annotated[
        int, typer.Option(min=1, max=100, help="Each side task's MPS share.")
    ] = 100,
    suspend_mode: Annotated[SuspendMode, typer.Option(help="GPU lets data loading go on.")] = SuspendMode.POD,
    checkpoint_dir: Annotated[Path | None, typer.Option(help="Side tasks checkpoint under it.")] = None,
    training_price: options.TrainingPrice = Prices.training_per_hour,
    side_price: options.SidePrice = Prices.side_per_hour,
) -> None:
    """Run a trainer on this machine, and side tasks in its bubbles. Exits with the trainer's status."""
    if not all(command.strip() for command in [train, *(side or [])]):
        raise UserError("--train and --side each need a command")
    for flag, path in (("--report", report), ("--timeline", timeline), ("--trace", trace)):
        options.check_writable(flag, path)
    prices = options.prices(training_price, side_price)
    trainer_bytes = options.memory_bytes("--trainer-memory", trainer_memory) or 0
    headroom_bytes = options.memory_bytes("--memory-headroom", memory_headroom)
    quota_bytes = options.memory_bytes("--gpu-memory", gpu_memory)
    logging.basicConfig(level=logging.INFO, format="freeride: %(message)s")

    with open_machine(backend) as machine:
        headroom_bytes = machine.headroom_bytes if headroom_bytes is None else headroom_bytes
        harvest = Harvest(True, max_slowdown_percent / 100, trainer_bytes, headroom_bytes, sharing)
        with Node(machine, harvest) as node:
            settings = SideSettings(quota_bytes, gpu_thread_percent, suspend_mode, checkpoint_dir)
            launcher = Launcher(node, side or [], settings)
            recorder = Recorder(node.sidecar.spans)
            with recorder if timeline or trace else nullcontext():
                status = launcher.run(train)

    devices = sorted(launcher.devices.values(), key=lambda device: device.index)
    result = reports.build(machine.backend.name, status, devices, launcher.sides, prices)
    if report is not None:
        report.write_text(json.dumps(result, indent=2) + "\n")
    reports.show(Console(stderr=True, highlight=False), result)
    output.write(recorder.timeline("Local run", devices), timeline, trace)
    raise typer.Exit(status)
