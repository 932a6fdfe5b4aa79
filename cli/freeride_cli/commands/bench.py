"""`freeride bench`: measures side tasks beside a pipeline stage."""

import json
import math
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from freeride_api.savings import Prices
from freeride_api.states import Sharing, SuspendMode
from freeride_cli.bench.figures import Blocks
from freeride_cli.bench.modes import Mode, TaskName
from freeride_cli.bench.session import SETTLE_ITERATIONS, Plan
from freeride_cli.bench.suite import Pipeline, Suite
from freeride_cli.bench.table import table
from freeride_cli.commands import options
from freeride_cli.errors import UserError, require
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import interrupt_on_sigterm
from freeride_sidecar.model import Harvest

_FORMAT = 1
_MOST_ITERATIONS = 1_000_000
_HEAD_WIDTH = 128
Count = int | None


def bench(
    task: Annotated[list[TaskName] | None, typer.Option(help="May repeat. Default: all six.")] = None,
    mode: Annotated[list[Mode] | None, typer.Option(help="May repeat. Default: all six.")] = None,
    stage: Annotated[int, typer.Option(min=0, help="The real stage, counted from 0.")] = 1,
    stages: Annotated[int, typer.Option(min=2, max=16)] = 4,
    micro_batches: Annotated[int, typer.Option(min=1, max=64)] = 4,
    layers: Annotated[
        Count, typer.Option(min=1, max=1024, help="Of the stage. Default: 12 on a GPU.")
    ] = None,
    width: Annotated[
        Count, typer.Option(min=1, max=65536, help="Default: 2560 on a GPU, for 0.9B parameters.")
    ] = None,
    jitter_percent: Annotated[
        float, typer.Option(min=0, max=90, callback=options.a_number, help="In the neighbours' times.")
    ] = 0,
    nccl_receive: Annotated[
        bool, typer.Option("--nccl-receive", help="Wait in a real NCCL receive.")
    ] = False,
    sharing: Sharing = Sharing.ISOLATED,
    suspend_mode: SuspendMode = SuspendMode.POD,
    max_slowdown_percent: options.MaxSlowdown = 1.0,
    task_arguments: Annotated[str, typer.Option(help="For each task, like '--data DIR --workers 8'.")] = "",
    repeats: Annotated[
        int, typer.Option(min=1, max=10_000, help="Harvests, each between two baselines.")
    ] = 3,
    iterations: Annotated[int, typer.Option(min=1, max=_MOST_ITERATIONS, help="In each harvest.")] = 12,
    baseline_iterations: Annotated[
        int, typer.Option(min=2, max=_MOST_ITERATIONS, help="In each baseline.")
    ] = 4,
    settle: Annotated[
        int, typer.Option(min=0, max=_MOST_ITERATIONS, help="Iterations left to the guard first.")
    ] = SETTLE_ITERATIONS,
    rates_from: Annotated[
        Path | None, typer.Option(help="Take the rates alone from this --json file.")
    ] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the rows here.")] = None,
    plot: Annotated[Path, typer.Option(help="Draw the plot here.")] = Path("freeride-bench.png"),
    backend: options.Backend = options.BackendName.AUTO,
    training_price: options.TrainingPrice = Prices.training_per_hour,
    side_price: options.SidePrice = Prices.side_per_hour,
) -> None:
    """Compare ways of filling one real stage's bubbles. Its neighbours are modelled."""
    require("bench")
    from freeride_cli.bench.plot import draw

    if stage >= stages:
        raise UserError(f"--stage {stage} must be below --stages {stages}")
    if width is not None and width % max(width // _HEAD_WIDTH, 1):
        raise UserError(f"--width {width} cannot be split into heads; give a multiple of {_HEAD_WIDTH}")
    try:
        arguments = shlex.split(task_arguments)
    except ValueError as error:
        raise UserError(f"--task-arguments: {error}; quote them as for a shell") from None
    if plot.suffix not in (".png", ".svg", ".pdf"):
        raise UserError(f"--plot {plot}: end it in .png, .svg or .pdf")
    options.check_writable("--json", json_file)
    options.check_writable("--plot", plot)
    prices = options.prices(training_price, side_price)
    pipeline = Pipeline(stage, stages, micro_batches, layers, width, jitter_percent / 100, nccl_receive)
    console = Console(highlight=False, markup=False)
    interrupt_on_sigterm()

    with open_machine(backend) as machine:
        if nccl_receive and not machine.has_gpus:
            raise UserError("--nccl-receive needs a GPU")
        device = machine.backend.devices()[0]
        harvest = Harvest(True, max_slowdown_percent / 100, 0, machine.headroom_bytes, sharing)
        blocks = Blocks(repeats, iterations, baseline_iterations)
        plan = Plan(blocks, settle, device.total_bytes // 4, suspend_mode, arguments)
        title = (
            f"{device.model}: stage {stage} of {stages} is real and its neighbours are modelled; "
            f"1F1B, {micro_batches} micro-batches"
        )
        console.print(title + ("; a real NCCL receive waits." if nccl_receive else "; no receive waits."))
        rows: list[dict[str, Any]] = []
        result = {"format": _FORMAT, "device": device.model, "neighbours": "modelled", **asdict(pipeline)}
        result |= {"max_slowdown": harvest.max_slowdown, "prices": asdict(prices), "rows": rows}
        tasks, modes = list(dict.fromkeys(task or TaskName)), list(dict.fromkeys(mode or Mode))
        alone = _read_rates(rates_from, device.model) if rates_from else {}
        for row in Suite(machine, pipeline, harvest, plan, prices).rows(tasks, modes, alone, console.print):
            rows.append(row)
            slowdown = f"{row['slowdown']:.2%} (standard error {row['slowdown_error']:.2%})"
            console.print(f"  yield {row['yield']:.0%}, slowdown {slowdown} {row['note']}")
            if json_file is not None:  # after every row, so that an interrupted run keeps what it measured
                json_file.write_text(json.dumps(result, indent=1) + "\n")

    console.print(table(rows))
    console.print(f"Saving is for this stage's device, with {prices}.")
    draw(rows, harvest.max_slowdown, title, plot)
    console.print(f"The plot is in {plot}.")


def _read_rates(path: Path, model: str) -> dict[str, float]:
    try:
        earlier = json.loads(path.read_text())
        if earlier["device"] != model:
            raise UserError(f"--rates-from: {path} was measured on {earlier['device']}, and this is {model}")
        rates = {row["task"]: float(row["alone_step_seconds"]) * 1e9 for row in earlier["rows"]}
        if not all(0 < step_ns < math.inf for step_ns in rates.values()):
            raise ValueError("alone_step_seconds must be above 0")
        return rates
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"--rates-from: {path} is not a file that --json wrote ({error!r})") from None
