"""All that `freeride run` does beside the trainer: the sidecar, the side tasks and the report."""

import contextlib
import errno
import json
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from freeride_api.quantity import format_bytes
from freeride_api.savings import Prices
from freeride_api.states import Waits
from freeride_cli.local import report as reports
from freeride_cli.local import summary, supply
from freeride_cli.local.background import Foreground
from freeride_cli.local.launcher import Launcher
from freeride_cli.local.machine import Machine, open_machine
from freeride_cli.local.node import Node
from freeride_cli.local.progress import ProgressLines
from freeride_cli.local.relay import relayed_output
from freeride_cli.local.tasks import LocalTask
from freeride_cli.timeline import page, trace
from freeride_cli.timeline.model import Timeline
from freeride_cli.timeline.recorder import Recorder
from freeride_sidecar.model import Harvest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    """The files that a run is to leave, and the prices for its report."""

    report: Path | None
    timeline: Path | None
    trace: Path | None
    prices: Prices

    def write(self, result: dict[str, Any], timeline: Timeline) -> None:
        _write("--report", self.report, lambda: json.dumps(result, indent=2) + "\n")
        _write("--timeline", self.timeline, lambda: page.render(timeline))
        _write("--trace", self.trace, lambda: trace.render(timeline))


@dataclass(frozen=True)
class Harvesting:
    """One run's harvest, as its options describe it."""

    backend: str
    harvest: Harvest
    headroom_bytes: int | None  # None for the machine's default
    tasks: Sequence[LocalTask]
    outputs: Outputs
    finish: bool = False
    progress_seconds: float | None = None

    def run(self, foreground: Foreground) -> None:
        outputs, progress = self.outputs, ProgressLines(self.progress_seconds)
        with relayed_output():
            with (
                open_machine(self.backend) as machine,
                Node(machine, self._harvest_on(machine), trainer_parent=foreground.pid) as node,
            ):
                for task in self.tasks:
                    for note in task.notes:
                        log.info("%s: %s", task.name, note)
                launcher = Launcher(node, self.tasks, progress.show, self.finish)
                recorder = Recorder(node.sidecar.spans)
                with recorder if outputs.timeline or outputs.trace else contextlib.nullcontext():
                    foreground.start_trainer(node.trainer_environment())
                    launcher.harvest(foreground.trainer_ended)
                if not foreground.interrupted.is_set():
                    launcher.finish(foreground.interrupted)
                launcher.dismiss()
            stints, status = launcher.history.stints, foreground.trainer_status
            result = reports.build(machine.backend.name, status, stints, launcher.sweeps, outputs.prices)
            latest = {stint.device.id: stint.device for stint in stints}
            devices = sorted(latest.values(), key=lambda device: device.index)
            outputs.write(result, recorder.timeline("Local run", devices))
        with contextlib.suppress(OSError):
            summary.show(Console(stderr=True, highlight=False), result, self._advice(launcher.silence))

    def _advice(self, silence: str) -> str:
        """For a run in which nothing signalled."""
        if silence:
            return f"The trainer sent no signal: {silence}."
        if self.harvest.waits is Waits.ALL:
            return "The trainer launched no work on a GPU, and ran no pipeline that the hook knows."
        return (
            "The hook attaches to the pipelines in docs/trainers.md. In other trainers,"
            " mark the waits with freeride.bubble(), or on a GPU use --waits All."
        )

    def _harvest_on(self, machine: Machine) -> Harvest:
        if obstacle := supply.obstacle(self.harvest.waits):
            log.warning("only a trainer that has the SDK can be harvested: %s", obstacle)
        if self.harvest.waits is Waits.ALL and not machine.has_gpus:
            log.warning("--waits All watches a GPU; on the cpu back end only the hook's waits are harvested")
        headroom_bytes = machine.headroom_bytes if self.headroom_bytes is None else self.headroom_bytes
        kept_bytes = self.harvest.trainer_memory_bytes + headroom_bytes
        most_bytes = max((device.total_bytes for device in machine.backend.devices()), default=0)
        if self.tasks and kept_bytes >= most_bytes:
            log.warning(
                "--trainer-memory and --memory-headroom keep %s of a device's %s, so no side task will start",
                format_bytes(kept_bytes),
                format_bytes(most_bytes),
            )
        return replace(self.harvest, headroom_bytes=headroom_bytes)


def _write(flag: str, path: Path | None, render: Callable[[], str]) -> None:
    if path is not None:
        try:
            with open(path, "w", encoding="utf-8", opener=_open_at_once) as file:
                file.write(render())
        except OSError as error:
            cause = "nothing is reading it" if error.errno == errno.ENXIO else error.strerror
            log.error("%s: cannot write %s: %s", flag, path, cause)


def _open_at_once(path: str, flags: int) -> int:
    """A FIFO with no reader would keep us waiting for ever."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor
