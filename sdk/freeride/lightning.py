"""Lightning's `Trainer` as a side task."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from freeride import items
from freeride.framework_loops import Loader, framework_loop
from freeride.progress import is_side_task


def fit(trainer: Any, *arguments: Any, **options: Any) -> None:
    """`trainer.fit(*arguments, **options)`, in steps. It returns only when training is complete.

    An eviction checkpoints and raises SystemExit, and the next start goes on from there.
    """
    if not is_side_task():
        trainer.fit(*arguments, **options)
        return
    from unittest.mock import patch  # not at the top: it is slow to import

    signature = inspect.signature(trainer.fit)
    options = dict(signature.bind(*arguments, **options).arguments)
    if hasattr(options.get("train_dataloaders"), "train_dataloader"):
        options["datamodule"] = options.pop("train_dataloaders")
    given = options.get("train_dataloaders")

    def stand_in(loader: Any) -> Loader:
        if isinstance(loader, Mapping | list | tuple) or type(loader).__name__ == "CombinedLoader":
            raise TypeError(
                f"freeride.fit takes one training loader, not a {type(loader).__name__}; join the datasets"
            )
        return Loader(loader, epochs, ahead=int(items.length(loader) is None))  # as Lightning fetches

    with (
        framework_loop(
            trainer.save_checkpoint, lambda: trainer.accumulate_grad_batches, items.length(given)
        ) as epochs,
        ExitStack() as patches,
    ):
        # Its own handler of SIGTERM would exit with status 0, before the checkpoint.
        patches.enter_context(
            patch.object(trainer._signal_connector, "register_signal_handlers", lambda: None)
        )
        if given is not None:
            options["train_dataloaders"] = stand_in(given)
        else:
            source = options.get("datamodule") or options["model"]
            get = source.train_dataloader
            patches.enter_context(patch.object(source, "train_dataloader", lambda: stand_in(get())))
        if epochs.checkpoint is not None:
            options["ckpt_path"] = str(epochs.checkpoint)
            if "weights_only" in signature.parameters:  # hyperparameters may be any objects
                options["weights_only"] = False
        trainer.fit(**options)
