"""Hugging Face's `Trainer` as a side task."""

import importlib
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from freeride import items
from freeride.framework_loops import Loader, framework_loop
from freeride.progress import is_side_task

_LOSSES_FILE = "losses.json"
_LOSSES = ("_total_loss_scalar", "_globalstep_last_logged", "_initial_global_step")


def train(trainer: Any, **options: Any) -> Any:
    """`trainer.train(**options)`, in steps. It returns only when training is complete.

    An eviction checkpoints and raises SystemExit, and the next start goes on from there.
    """
    if not is_side_task():
        return trainer.train(**options)
    from unittest.mock import patch  # not at the top: it is slow to import

    def save(path: Path) -> None:
        # It must be whole, and neither be pushed to the Hub nor count among the trainer's own checkpoints.
        private: dict[str, Any] = {"push_to_hub": False, "save_strategy": "no", "save_total_limit": None}
        with (
            patch.multiple(trainer.args, save_only_model=False, **private),
            patch.multiple(trainer, _get_output_dir=lambda trial: str(path), _save_rng_state=lambda _: None),
        ):
            trainer._save_checkpoint(trainer.model_wrapped, trial=None)
        sums = {name: getattr(trainer, name) for name in _LOSSES}
        (path / _LOSSES_FILE).write_text(json.dumps([trainer._tr_loss.item(), sums]))

    def begin_epoch(*arguments: Any, begin: Any = trainer.callback_handler.on_epoch_begin) -> Any:
        """The trainer has now zeroed the sums behind the losses that it logs and returns."""
        for file in unread:
            unlogged, sums = json.loads(file.read_text())
            trainer._tr_loss.fill_(unlogged)
            vars(trainer).update(sums)
        unread.clear()
        return begin(*arguments)

    def get_loader(get: Any = trainer.get_train_dataloader) -> Any:
        loader = get()
        if not hasattr(loader, "base_dataloader"):
            return Loader(loader, epochs, ahead=0)
        loader.base_dataloader = Loader(loader.base_dataloader, epochs, ahead=1)  # as Accelerate fetches
        return loader

    def skip(loader: Any, batches: int) -> Any:
        epochs.skip(batches)
        return loader

    def steps_left() -> float:
        return float(trainer.state.max_steps - trainer.state.global_step)

    unread: list[Path] = []
    size = items.length(trainer.train_dataset)
    with (
        framework_loop(save, lambda: trainer.args.gradient_accumulation_steps, steps_left, size) as epochs,
        ExitStack() as patches,
    ):
        patches.enter_context(patch.object(trainer, "get_train_dataloader", get_loader))
        patches.enter_context(
            patch.object(importlib.import_module("transformers.trainer"), "skip_first_batches", skip)
        )
        if epochs.checkpoint is not None:
            options["resume_from_checkpoint"] = str(next(epochs.checkpoint.glob("checkpoint-*")))
            unread += epochs.checkpoint.glob(_LOSSES_FILE)
            patches.enter_context(patch.object(trainer.callback_handler, "on_epoch_begin", begin_epoch))
            exact: dict[str, Any] = {
                "restore_callback_states_from_checkpoint": True,
                "ignore_data_skip": False,
            }
            patches.enter_context(patch.multiple(trainer.args, eval_on_start=False, **exact))
        return trainer.train(**options)
