"""`freeride run`: a trainer and side tasks on one machine."""

from pathlib import Path
from typing import Annotated

import typer

from freeride_api.savings import Prices
from freeride_api.states import Sharing, SuspendMode, Waits
from freeride_cli.commands import options
from freeride_cli.errors import UserError
from freeride_cli.local import supply, trainer
from freeride_cli.local.background import Background
from freeride_cli.local.harvesting import Harvesting, Outputs
from freeride_cli.local.launcher import SideSettings, side_name
from freeride_sidecar.model import Harvest


def run(
    train: Annotated[list[str], typer.Option(help="The training command, for /bin/sh.")],
    side: Annotated[list[str] | None, typer.Option(help="A side task's command. May repeat.")] = None,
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
    options.check_outputs({"--report": report, "--timeline": timeline, "--trace": trace})
    prices = options.prices(training_price, side_price)
    trainer_bytes = options.memory_bytes("--trainer-memory", trainer_memory) or 0
    headroom_bytes = options.memory_bytes("--memory-headroom", memory_headroom)
    quota_bytes = options.memory_bytes("--gpu-memory", gpu_memory, may_be_zero=False)
    grace_seconds = options.seconds("--checkpoint-grace", checkpoint_grace)
    interval_seconds = None
    if checkpoint_interval is not None:
        interval_seconds = options.seconds("--checkpoint-interval", checkpoint_interval, least=0.001)
        if checkpoint_dir is None:
            raise UserError("--checkpoint-interval needs --checkpoint-dir, or nothing would be saved")
    if resume_changed and checkpoint_dir is None:
        raise UserError("--resume-changed needs --checkpoint-dir, or there is nothing to resume from")
    if checkpoint_dir is not None:
        for index in range(len(side or [])):
            options.make_writable_folder("--checkpoint-dir", checkpoint_dir / side_name(index))

    harvesting = Harvesting(
        backend,
        Harvest(True, max_slowdown_percent / 100, trainer_bytes, sharing=sharing, waits=waits),
        headroom_bytes,
        side or [],
        SideSettings(
            quota_bytes,
            gpu_thread_percent,
            suspend_mode,
            checkpoint_dir,
            grace_seconds,
            interval_seconds,
            resume_changed,
        ),
        Outputs(report, timeline, trace, prices),
    )
    try:
        background = Background(harvesting.run)
        training = trainer.Trainer(train[0], background.trainer_variables())
    except OSError as error:
        raise UserError(f"cannot start the trainer: {error.strerror}; see ulimit -a") from None
    code = training.wait(background.notice_loss)
    background.finish(trainer.shell_status(code), trainer.told_to_end)
    trainer.end_as(code)
