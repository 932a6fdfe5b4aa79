"""Lightning's `Trainer` as a side task."""

import inspect
import json
import logging
import math
import sys
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from freeride import items
from freeride.framework_loops import Loader, framework_loop
from freeride.progress import is_side_task

log = logging.getLogger("freeride")

_METRICS_FILE = "metrics"
_FOLDERS_FILE = "folders.json"


def fit(trainer: Any, *arguments: Any, **options: Any) -> None:
    """`trainer.fit(*arguments, **options)`, in steps. It returns only when training is complete.

    An eviction checkpoints and raises SystemExit, and the next start goes on from there.
    """
    if not is_side_task():
        trainer.fit(*arguments, **options)
        return
    from unittest.mock import patch  # not at the top: it is slow to import

    signature, loop = inspect.signature(trainer.fit), trainer.fit_loop
    options = dict(signature.bind(*arguments, **options).arguments)

    def stand_in(load_states: Any = loop._load_combined_loader_states) -> None:
        """Lightning calls this once it has prepared a training loader, and before it begins a pass."""
        loader, *others = loop._combined_loader.flattened
        if others:
            raise TypeError(
                f"freeride.fit takes one training loader, not {1 + len(others)}; join the datasets"
            )
        if epochs.checkpoint is None:
            load_states()
        ahead = int(items.length(loader) is None)  # as Lightning fetches
        loop._combined_loader.flattened = [Loader(loader, epochs, ahead)]

    def end_epoch(end: Any = loop.on_advance_end) -> None:
        loop._restarting = False  # or ReduceLROnPlateau would miss the epoch that was resumed
        end()

    steps_left = partial(_steps_left, trainer)
    size = items.length(options.get("train_dataloaders"))
    with (
        framework_loop(
            partial(_save, trainer), lambda: trainer.accumulate_grad_batches, steps_left, size
        ) as epochs,
        ExitStack() as patches,
    ):
        # Its own handler of SIGTERM would exit with status 0, before the checkpoint.
        patches.enter_context(
            patch.object(trainer._signal_connector, "register_signal_handlers", lambda: None)
        )
        patches.enter_context(patch.object(loop, "_load_combined_loader_states", stand_in))
        if epochs.checkpoint is not None:
            patches.enter_context(patch.object(loop, "on_advance_end", end_epoch))
            _load_metrics(trainer, epochs.checkpoint)
            _load_folders(trainer, epochs.checkpoint)
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch")
            options["ckpt_path"] = str(epochs.checkpoint)
            if "weights_only" in signature.parameters:  # hyperparameters may be any objects
                options["weights_only"] = False
        trainer.fit(**options)


def _steps_left(trainer: Any) -> float:
    """Until `max_steps` or `max_epochs`, whichever is first. Only the first goes by `global_step`."""
    limits = [trainer.max_steps - trainer.global_step if trainer.max_steps >= 0 else math.inf]
    batches, together = trainer.num_training_batches, trainer.accumulate_grad_batches
    if trainer.max_epochs not in (None, -1) and batches < math.inf:
        done = trainer.fit_loop.epoch_loop.batch_progress.current.completed // together
        limits.append(math.ceil(batches / together) * (trainer.max_epochs - trainer.current_epoch) - done)
    return float(min(limits))


def _save(trainer: Any, path: Path) -> None:
    """Lightning's checkpoint holds no logged values, though schedulers and callbacks decide by them."""
    trainer.save_checkpoint(path)
    folders = [getattr(callback, "dirpath", None) for callback in trainer.checkpoint_callbacks]
    path.with_name(_FOLDERS_FILE).write_text(json.dumps(folders, default=str))
    watchers = [*trainer.callbacks, *trainer.lr_scheduler_configs]
    monitored = {getattr(watcher, "monitor", None) for watcher in watchers}
    partial_means = [
        metric.meta.forked_name(on_step=False)
        for metric in trainer.fit_loop.epoch_loop._results.result_metrics
        if metric.meta.on_epoch
        and not metric.has_reset
        and not monitored.isdisjoint([metric.meta.name, metric.meta.forked_name(on_step=False)])
    ]
    sys.modules["torch"].save((dict(trainer.callback_metrics), partial_means), path.with_name(_METRICS_FILE))


def _load_folders(trainer: Any, path: Path) -> None:
    """A logger numbers a new folder at each start, and a ModelCheckpoint that moves forgets its best."""
    if (file := path.with_name(_FOLDERS_FILE)).exists():
        for callback, folder in zip(trainer.checkpoint_callbacks, json.loads(file.read_text()), strict=False):
            if folder is not None:
                callback.dirpath = folder


def _load_metrics(trainer: Any, path: Path) -> None:
    latest, partial_means = sys.modules["torch"].load(path.with_name(_METRICS_FILE), map_location="cpu")
    connector = trainer._logger_connector

    def reset_to_latest(reset: Any = connector.reset_metrics) -> None:
        del connector.reset_metrics
        reset()
        connector._callback_metrics.update(latest)

    connector.reset_metrics = reset_to_latest  # which `fit` calls as it begins
    for name in partial_means:
        log.warning(
            "FreeRide: the result may differ from an undisturbed run's: this epoch's %s will leave out the "
            "steps before the checkpoint; monitor a validation metric instead",
            name,
        )
