"""`freeride run`: a trainer and side tasks on one machine."""

import contextlib
import signal
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from freeride_api.savings import Prices
from freeride_api.states import Parking, Sharing, SuspendMode, Waits
from freeride_cli.commands import options
from freeride_cli.errors import UserError, require
from freeride_cli.local import supply, trainer
from freeride_cli.local.background import Background
from freeride_cli.local.harvesting import Harvesting, Outputs
from freeride_cli.local.tasks import LocalTask, SideSettings
from freeride_sidecar.model import Harvest


def run(
    train: Annotated[list[str], typer.Option(help="The training command, for /bin/sh.")],
    side: Annotated[list[str] | None, typer.Option(help="A side task's command. May repeat.")] = None,
    side_file: Annotated[
        list[Path] | None, typer.Option(help="A SideTask's manifest, to run without its image. May repeat.")
    ] = None,
    side_dir: Annotated[Path, typer.Option(help="For the logs and volumes of manifests.")] = Path(
        "freeride-tasks"
    ),
    volume: Annotated[
        list[str] | None, typer.Option(help="NAME=FOLDER, to stand for a manifest's volume. May repeat.")
    ] = None,
    finish: Annotated[
        bool, typer.Option("--finish", help="Unfinished side tasks run on, at full speed, after the trainer.")
    ] = False,
    progress_interval: Annotated[
        str | None, typer.Option(help="Between lines of progress; 0s for none. Default: 5s, growing to 5m.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write the report here, as JSON.")] = None,
    timeline: Annotated[Path | None, typer.Option(help="Write a timeline here, as a web page.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Write a timeline here, for Perfetto.")] = None,
    backend: options.Backend = options.BackendName.AUTO,
    max_slowdown_percent: options.MaxSlowdown = 1.0,
    sharing: Annotated[
        Sharing, typer.Option(help="Shared puts the trainer under MPS too.")
    ] = Sharing.ISOLATED,
    waits: Annotated[
        Waits,
        typer.Option(
            case_sensitive=False, help="All also harvests whenever a GPU is idle, with any trainer."
        ),
    ] = Waits.PIPELINE,
    trainer_memory: Annotated[str | None, typer.Option(help="Always left to the trainer, like 60Gi.")] = None,
    memory_headroom: Annotated[str | None, typer.Option(help="Kept free. Default: 2Gi on a GPU.")] = None,
    gpu_memory: Annotated[str | None, typer.Option(help="Each side task's quota, like 4Gi.")] = None,
    gpu_thread_percent: Annotated[
        int, typer.Option(min=1, max=100, help="Each side task's MPS share.")
    ] = 100,
    suspend_mode: Annotated[SuspendMode, typer.Option(help="GPU lets data loading go on.")] = SuspendMode.POD,
    parking: Annotated[
        Parking,
        typer.Option(case_sensitive=False, help="Auto moves a task's memory to the host, not to evict it."),
    ] = Parking.AUTO,
    lend_memory: Annotated[
        bool, typer.Option("--lend-memory", help="Lend what the trainer frees for its long waits.")
    ] = False,
    checkpoint_dir: Annotated[Path | None, typer.Option(help="Side tasks checkpoint under it.")] = None,
    checkpoint_grace: Annotated[str, typer.Option(help="An evicted side task's time to save.")] = "20s",
    checkpoint_interval: Annotated[str | None, typer.Option(help="Between checkpoints. Default: 5m.")] = None,
    resume_changed: Annotated[
        bool, typer.Option("--resume-changed", help="Resume side tasks even if they have changed.")
    ] = False,
    training_price: options.TrainingPrice = Prices.training_per_hour,
    side_price: options.SidePrice = Prices.side_per_hour,
) -> None:
    """Run a trainer on this machine, and side tasks in its bubbles. Exits with the trainer's status."""
    if len(train) > 1:
        raise UserError("--train is given more than once; join the commands in one, with && or &")
    if not all(command.strip() for command in [*train, *(side or [])]):
        raise UserError("--train and --side each need a command")
    if waits is Waits.ALL and (obstacle := supply.obstacle(waits)):
        raise UserError(f"--waits All cannot load the observer: {obstacle}")
    if lend_memory and waits is not Waits.ALL:
        raise UserError(
            "--lend-memory needs --waits All, since only the observer gets the memory back in time"
        )
    if lend_memory and parking is Parking.NEVER and not side_file:
        raise UserError("--lend-memory needs --parking Auto, since only a task that can be parked may borrow")
    if finish and not (side or side_file):
        raise UserError("--finish needs --side or --side-file, or there is nothing to finish")
    progress_seconds = (
        None if progress_interval is None else options.seconds("--progress-interval", progress_interval)
    )
    options.check_outputs({"--report": report, "--timeline": timeline, "--trace": trace})
    prices = options.prices(training_price, side_price)
    trainer_bytes = options.memory_bytes("--trainer-memory", trainer_memory) or 0
    headroom_bytes = options.memory_bytes("--memory-headroom", memory_headroom)
    quota_bytes = options.memory_bytes("--gpu-memory", gpu_memory, may_be_zero=False)
    grace_seconds = options.seconds("--checkpoint-grace", checkpoint_grace)
    interval_seconds = None
    if checkpoint_interval is not None:
        interval_seconds = options.seconds("--checkpoint-interval", checkpoint_interval, least=0.001)
    settings = SideSettings(
        quota_bytes,
        gpu_thread_percent,
        suspend_mode,
        checkpoint_dir,
        grace_seconds,
        interval_seconds,
        resume_changed,
        parks=parking is Parking.AUTO,
    )
    tasks = [LocalTask.of_command(number, command, settings) for number, command in enumerate(side or [])]
    if side_file:
        require("cli", "yaml")
        from freeride_cli.manifest import files  # only here, since YAML is slow to import

        tasks += files.prepare(side_file, settings, side_dir, volume or [])
    elif volume:
        raise UserError("--volume needs --side-file, since only a manifest has volumes")
    _check_tasks(tasks, settings)

    harvesting = Harvesting(
        backend,
        Harvest(
            True,
            max_slowdown_percent / 100,
            trainer_bytes,
            sharing=sharing,
            waits=waits,
            lend_memory=lend_memory,
        ),
        headroom_bytes,
        tasks,
        Outputs(report, timeline, trace, prices),
        finish,
        progress_seconds,
    )
    try:
        background = Background(harvesting.run)
        training = trainer.Trainer(train[0], background.trainer_variables())
    except OSError as error:
        raise UserError(f"cannot start the trainer: {error.strerror}; see ulimit -a") from None
    code = training.wait(background.notice_loss)
    status = trainer.shell_status(code)
    runs_on = finish and not training.was_interrupted(code)
    if runs_on and status in (126, 127):
        runs_on = False
        with contextlib.suppress(OSError):
            typer.echo("freeride: --finish is left out, since --train could not be run", err=True)
    if runs_on:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})  # Ctrl-Z gives the prompt back
    interruption = background.finish(status, trainer.told_to_end, runs_on=runs_on)
    trainer.end_as(-interruption or code)


def _check_tasks(tasks: list[LocalTask], settings: SideSettings) -> None:
    for name, count in Counter(task.name for task in tasks).items():
        if count > 1:
            raise UserError(f"--side-file: more than one side task is named {name}; rename one")
    if settings.checkpoint_dir is None and not any(task.checkpoint_dir for task in tasks):
        if settings.interval_seconds is not None:
            raise UserError("--checkpoint-interval needs --checkpoint-dir, or nothing would be saved")
        if settings.resume_changed:
            raise UserError("--resume-changed needs --checkpoint-dir, or there is nothing to resume from")
    source = (
        "--checkpoint-dir" if settings.checkpoint_dir else "checkpoint.path, which --checkpoint-dir overrides"
    )
    for task in tasks:
        if task.checkpoint_dir:
            options.make_writable_folder(source, task.checkpoint_dir)
