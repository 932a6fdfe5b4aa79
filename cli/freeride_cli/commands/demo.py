"""`freeride demo`: a trainer and a side task on this machine."""

import sys
from dataclasses import dataclass

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from freeride_cli.bench import figures, lanes
from freeride_cli.bench.figures import Blocks
from freeride_cli.bench.modes import Mode, TaskName
from freeride_cli.bench.session import SETTLE_ITERATIONS, Plan, Trial, open_session
from freeride_cli.bench.table import with_spread
from freeride_cli.bench.trainers import Pipeline
from freeride_cli.commands import options
from freeride_cli.errors import require
from freeride_cli.local.machine import Machine, open_machine
from freeride_cli.local.node import interrupt_on_sigterm
from freeride_sidecar.model import Harvest

_SHOWN_ITERATIONS = 3


@dataclass(frozen=True)
class _Setting:
    """The trainer that the demo runs on this machine, and the stage that it harvests."""

    description: str
    command: list[str]
    environment: dict[str, str]
    devices: dict[int, str]  # by real stage
    stage: int  # the one that carries the side task


def _setting(machine: Machine) -> _Setting:
    devices = machine.backend.devices()[:2]
    if len(devices) == 1:
        small = devices[0].total_bytes < 60 << 30 and machine.has_gpus
        pipeline = Pipeline(layers=4, width=1024) if small else Pipeline()
        text = f"One {devices[0].model} for 4 stages: stage 1 is real, and stages 0, 2 and 3 are modelled."
        return _Setting(
            text, pipeline.command(), machine.device_environment(devices[0].id), {1: devices[0].id}, 1
        )
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command += ["--nproc-per-node", "2", "-m", "freeride_workloads.gpt"]
    environment = machine.device_environment(",".join(device.id for device in devices))
    text = f"A GPT learns in a real 2-stage pipeline, with one {devices[0].model} for each stage."
    return _Setting(text, command, environment, dict(enumerate(device.id for device in devices)), 0)


def demo(
    backend: options.Backend = options.BackendName.AUTO, max_slowdown_percent: options.MaxSlowdown = 1.0
) -> None:
    """Train a pipeline with ResNet18 in its bubbles, and show the gain and the cost."""
    require("workloads")
    console = Console(highlight=False)
    interrupt_on_sigterm()
    with open_machine(backend) as machine, Progress(console=console, transient=True) as progress:
        setting = _setting(machine)
        console.print(setting.description)
        device = setting.devices[setting.stage]
        harvest = Harvest(max_slowdown=max_slowdown_percent / 100, headroom_bytes=machine.headroom_bytes)
        plan = Plan(
            Blocks(3, harvest=8, baseline=4) if machine.has_gpus else Blocks(4, harvest=16, baseline=8),
            settle=SETTLE_ITERATIONS,
            quota_bytes=(4 if machine.has_gpus else 1) << 30,
        )
        with open_session(machine, harvest, plan, device, setting.stage) as session:
            bar = progress.add_task("", total=None)
            console.print("1/3 Timing the side task, ResNet18 training, alone on its device.")
            lone, side = (session.stand_by(TaskName.RESNET18, mode) for mode in (None, Mode.ITERATIVE))
            alone_step_ns = session.step_alone_ns(lone)
            console.print("2/3 Starting the trainer. The sidecar learns its bubbles.")
            session.start_trainer(setting.command, setting.environment)
            session.await_training()
            console.print("3/3 Training with and without the side task, in turns.")
            session.progress = lambda done, total: progress.update(bar, completed=done, total=total)
            trial = session.trial(side, alone_step_ns)
            losses = [record["loss"] for record in session.trainer_trace.records() if record.get("loss")]

    _show_timeline(console, setting, trial)
    repeats = trial.repeats
    console.print(f"\nStage {setting.stage}, against its iterations without the side task:")
    console.print(f"  Bubble share   {figures.mean(repeats).bubble_share:.0%} of its time")
    console.print(
        f"  Yield          {with_spread([r.yield_ for r in repeats], 0)} of the bubbles became side work"
    )
    console.print(f"  Slowdown       {with_spread([r.slowdown for r in repeats], 1)}")
    console.print(f"  Time increase  {with_spread([r.time_increase for r in repeats], 1)}")
    if losses:
        console.print(f"  GPT loss       {losses[0]:.2f} -> {losses[-1]:.2f}")
    console.print(f"± is half the range of {len(repeats)} repeats, in points.")
    if not machine.has_gpus:
        console.print("CPU cores stand in for GPUs here, and share caches with all else on this machine.")
    if trial.note:
        console.print(Text(f"The side task was {trial.note}"))


def _show_timeline(console: Console, setting: _Setting, trial: Trial) -> None:
    own = [each for each in trial.iterations if each.stage == setting.stage][-_SHOWN_ITERATIONS:]
    start_ns, end_ns = own[0].start_ns, own[-1].end_ns
    console.print(
        Text.assemble(f"\n{len(own)} iterations, {(end_ns - start_ns) / 1e9:.1f} s:   ", lanes.legend())
    )
    for stage, device in setting.devices.items():
        training = [span for each in trial.iterations if each.stage == stage for span in each.compute]
        side = [(s.start_ns, s.end_ns) for s in trial.spans if s.device == device and s.kind == "side"]
        label = f"stage {stage} {device[:8]:<8} "
        cells = max(min(console.width, 140) - len(label), 20)
        console.print(Text.assemble(label, lanes.lane(training, side, start_ns, end_ns, cells)))
