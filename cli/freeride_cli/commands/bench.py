"""`freeride bench`: measures side tasks beside a trainer."""

import json
import math
import re
import shlex
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from freeride_api.quantity import GIB, format_bytes
from freeride_api.savings import Prices
from freeride_api.states import Parking, Sharing, SuspendMode
from freeride_cli.bench import figures, programs
from freeride_cli.bench.figures import Blocks, Loans
from freeride_cli.bench.modes import Mode, TaskName
from freeride_cli.bench.session import SETTLE_ITERATIONS, Plan
from freeride_cli.bench.suite import Suite
from freeride_cli.bench.table import table
from freeride_cli.bench.trainers import (
    LENDING_PEAK,
    UNEVEN_LAYERS,
    UNEVEN_WIDTH,
    WAITING,
    Pipeline,
    TrainerName,
    Waiting,
)
from freeride_cli.commands import options
from freeride_cli.errors import UserError, require
from freeride_cli.local import supply
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import interrupt_on_sigterm
from freeride_sidecar.model import Device, Harvest

_FORMAT = 1
_MOST_ITERATIONS = 1_000_000
_HEAD_WIDTH = 128
Count = int | None
_BLOCKS = Blocks(repeats=3, harvest=12, baseline=4)
# For trainers whose iterations take ten seconds or more: the blocks, and the iterations to settle in.
_LONG: dict[TrainerName | None, tuple[Blocks, int]] = {
    TrainerName.ROLLOUTS: (Blocks(repeats=1, harvest=2, baseline=1), 0),
    TrainerName.LENDING: (Loans(repeats=1, harvest=2, baseline=1), 1),
}
_LENT_BALLAST_BYTES = 16 * GIB
_UNEVEN_LEARNING = 50  # iterations, until uneven waits are inferred well


def bench(
    trainer: Annotated[
        TrainerName | None,
        typer.Option(
            help="Run its published row: imperative, and a pipeline's NCCL receive on a GPU."
            " Only pipeline and uneven run without one."
        ),
    ] = None,
    task: Annotated[list[TaskName] | None, typer.Option(help="May repeat. Default: all six.")] = None,
    side: Annotated[
        list[str] | None,
        typer.Option(help="Your own command instead, which prints a line after each step. May repeat."),
    ] = None,
    step_pattern: Annotated[
        str, typer.Option(help="Only the lines of --side that have this regular expression are steps.")
    ] = ".",
    gpu_memory: Annotated[
        str | None,
        typer.Option(help="Each task's quota, like 30Gi. Default: a quarter of the GPU, plus --ballast."),
    ] = None,
    ballast: Annotated[
        str | None,
        typer.Option(help="Memory for each reference task to hold besides its own. Under lending: 16Gi."),
    ] = None,
    alone_seconds: Annotated[
        float, typer.Option(min=0.1, max=120, callback=options.a_number, help="To time each task alone for.")
    ] = Plan.alone_seconds,
    patience: Annotated[str, typer.Option(help="For a task's first steps, or any other progress.")] = "5m",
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
        bool | None, typer.Option("--nccl-receive/--no-nccl-receive", help="Wait in a real NCCL receive.")
    ] = None,
    sharing: Sharing = Sharing.ISOLATED,
    suspend_mode: SuspendMode = SuspendMode.POD,
    parking: Annotated[
        Parking, typer.Option(case_sensitive=False, help="Auto keeps each task ready to be parked.")
    ] = Parking.AUTO,
    max_slowdown_percent: options.MaxSlowdown = 1.0,
    task_arguments: Annotated[str, typer.Option(help="For each task, like '--data DIR --workers 8'.")] = "",
    repeats: Annotated[
        Count, typer.Option(min=1, max=10_000, help="Harvests, each between two baselines. Default: 3.")
    ] = None,
    iterations: Annotated[
        Count, typer.Option(min=1, max=_MOST_ITERATIONS, help="In each harvest. Default: 12.")
    ] = None,
    baseline_iterations: Annotated[
        Count, typer.Option(min=1, max=_MOST_ITERATIONS, help="In each baseline. Default: 4.")
    ] = None,
    settle: Annotated[
        Count,
        typer.Option(min=0, max=_MOST_ITERATIONS, help="Iterations left to the guard first. Default: 26."),
    ] = None,
    rates_from: Annotated[
        Path | None, typer.Option(help="Take the rates alone from this --json file.")
    ] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the rows here.")] = None,
    plot: Annotated[Path, typer.Option(help="Draw the plot here.")] = Path("freeride-bench.png"),
    backend: options.Backend = options.BackendName.AUTO,
    training_price: options.TrainingPrice = Prices.training_per_hour,
    side_price: options.SidePrice = Prices.side_per_hour,
) -> None:
    """Compare ways of filling a trainer's waits. Of a pipeline, one stage is real and the rest are modelled.

    The long iterations of `rollouts` default to one harvest of 2, baselines of 1, and no settling. Those of
    `lending` have one harvest of 2, after a baseline of 1 and one iteration in which the task starts.
    """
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
    pipeline = Pipeline(stage, stages, micro_batches, layers, width, jitter_percent / 100, bool(nccl_receive))
    modes = list(dict.fromkeys(mode or ([Mode.IMPERATIVE] if trainer or side else Mode)))
    own = _programs(side or [], step_pattern, modes)
    if own and not task and (task_arguments or ballast):
        raise UserError("--task-arguments and --ballast are for --task, and do nothing to --side")
    if not own and step_pattern != ".":
        raise UserError("--step-pattern needs --side")
    quota_bytes = options.memory_bytes("--gpu-memory", gpu_memory, may_be_zero=False)
    patience_seconds = options.seconds("--patience", patience, least=1)
    if trainer in WAITING and pipeline != Pipeline(layers=layers, width=width):
        raise UserError(f"--trainer {trainer} has no pipeline, so it takes none of a pipeline's options")
    if trainer in WAITING and not all(each.ours for each in modes):
        raise UserError(f"--trainer {trainer} can be run only with --mode imperative or iterative")
    lends = trainer is TrainerName.LENDING
    if lends and repeats not in (None, 1):
        raise UserError("--trainer lending has one baseline and one harvest; give more --iterations instead")
    if lends and parking is Parking.NEVER:
        raise UserError("--trainer lending needs --parking Auto: only a task that can be parked may borrow")
    ballast_bytes = options.memory_bytes("--ballast", ballast)
    if ballast_bytes is None:
        ballast_bytes = _LENT_BALLAST_BYTES if lends and (task or not own) else 0
    if quota_bytes and ballast_bytes >= quota_bytes:
        raise UserError(f"--gpu-memory {gpu_memory} must be above --ballast {format_bytes(ballast_bytes)}")
    usual, usual_settle = _LONG.get(trainer, (_BLOCKS, SETTLE_ITERATIONS))
    blocks = type(usual)(
        repeats or usual.repeats, iterations or usual.harvest, baseline_iterations or usual.baseline
    )
    if blocks.baseline == 1 and trainer not in _LONG:
        raise UserError("--baseline-iterations must be 2 or more, since each baseline's first is left out")
    settle = usual_settle if settle is None else settle
    console = Console(highlight=False, markup=False)
    interrupt_on_sigterm()

    with open_machine(backend) as machine:
        if nccl_receive and not machine.has_gpus:
            raise UserError("--nccl-receive needs a GPU")
        if trainer and nccl_receive is None:
            pipeline = replace(pipeline, nccl_receive=machine.has_gpus)
        device = machine.backend.devices()[0]
        shape = _shape(trainer, pipeline, device, machine.has_gpus)
        if isinstance(shape, Waiting) and (obstacle := supply.obstacle(shape.waits)):
            raise UserError(f"--trainer {trainer} needs the observer, but {obstacle}")
        harvest = Harvest(True, max_slowdown_percent / 100, 0, machine.headroom_bytes, sharing)
        harvest = replace(harvest, waits=shape.waits, lend_memory=lends)
        quota_bytes = quota_bytes or device.total_bytes // 4 + ballast_bytes
        plan = Plan(blocks, settle, quota_bytes, suspend_mode, arguments)
        plan = replace(plan, alone_seconds=alone_seconds, patience_seconds=patience_seconds, programs=own)
        plan = replace(plan, parks=parking is Parking.AUTO, ballast_bytes=ballast_bytes)
        if trainer is TrainerName.UNEVEN and sharing is Sharing.ISOLATED and machine.has_gpus:
            plan = replace(plan, learning=_UNEVEN_LEARNING)
        title = f"{device.model}: {shape}"
        receive = "; a real NCCL receive waits" if shape.nccl_receive else "; no receive waits"
        console.print(f"{title}{receive if isinstance(shape, Pipeline) else ''}.")
        rows: list[dict[str, Any]] = []
        result = {"format": _FORMAT, "device": device.model, **asdict(shape)}
        result |= {"neighbours": "modelled"} if isinstance(shape, Pipeline) else {}
        result |= {"trainer": trainer or TrainerName.PIPELINE, "blocks": asdict(blocks), "settle": settle}
        result |= {"command": shlex.join(["freeride", *sys.argv[1:]])}
        result |= {"parking": parking, "quota_bytes": plan.quota_bytes, "ballast_bytes": ballast_bytes}
        result |= {"max_slowdown": harvest.max_slowdown, "prices": asdict(prices), "rows": rows}
        tasks = list(dict.fromkeys([*(task or ([] if own else TaskName)), *own]))
        alone = _read_rates(rates_from, device.model) if rates_from else {}
        alone = {name: step_ns for name, step_ns in alone.items() if name not in own}  # for their first steps
        suite = Suite(machine, shape, harvest, plan, prices)

        def save() -> None:
            if json_file is not None and rows:
                json_file.write_text(json.dumps(result | {"failures": suite.failures}, indent=1) + "\n")

        for row in suite.rows(tasks, modes, alone, console.print):
            rows.append(row)
            doubt = "" if row["slowdown_error"] is None else f" (standard error {row['slowdown_error']:.2%})"
            slowdown = f"{row['slowdown']:.2%}{doubt}"
            console.print(f"  yield {row['yield']:.0%}, slowdown {slowdown} {row['note']}")
            if row["task"] in own:
                console.print(f"  {programs.describe(row)}")
            save()  # after every row, so that an interrupted run keeps what it measured
        save()

    unmeasured = UserError(f"not measured: {'; '.join(suite.failures)}. The causes are above")
    if not rows:
        raise unmeasured
    console.print(table(rows))
    delays_ns = [int(seconds * 1e9) for row in rows for seconds in row["wake_up_delays_seconds"]]
    if (late := figures.p99_seconds(delays_ns)) is not None:
        console.print(f"After {len(delays_ns)} waits, the first kernel was {late * 1e3:.1f} ms late at p99.")
    console.print(f"Saving is for this stage's device, with {prices}.")
    draw(rows, harvest.max_slowdown, title, plot)
    console.print(f"The plot is in {plot}.")
    if suite.failures:
        raise unmeasured


def _programs(commands: list[str], step_pattern: str, modes: list[Mode]) -> dict[str, programs.Program]:
    if not all(command.strip() for command in commands):
        raise UserError("--side needs a command")
    if commands and (with_sdk := [each for each in modes if each.uses_sdk]):
        raise UserError(f"--mode {with_sdk[0]} is for the reference tasks; run --side with --mode imperative")
    try:
        re.compile(step_pattern)
    except re.error as error:
        raise UserError(f"--step-pattern {step_pattern} is no regular expression: {error}") from None
    return {command: programs.Program(command, step_pattern) for command in commands}


def _shape(
    trainer: TrainerName | None, pipeline: Pipeline, device: Device, on_gpu: bool
) -> Pipeline | Waiting:
    if trainer in WAITING:
        if not on_gpu:
            raise UserError(f"--trainer {trainer} needs a GPU: only there can its waits be observed")
        peak_bytes = int(device.total_bytes * LENDING_PEAK) if trainer is TrainerName.LENDING else None
        return replace(WAITING[trainer], layers=pipeline.layers, width=pipeline.width, peak_bytes=peak_bytes)
    if trainer is TrainerName.UNEVEN and on_gpu and not (pipeline.layers or pipeline.width):
        pipeline = replace(pipeline, layers=UNEVEN_LAYERS, width=UNEVEN_WIDTH)
    return replace(pipeline, uneven=trainer is TrainerName.UNEVEN)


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
