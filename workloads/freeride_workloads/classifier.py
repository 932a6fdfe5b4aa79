"""Training an image classifier, on the user's folders or on generated pictures."""

import argparse
import itertools
import math
import signal
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from freeride_workloads import class_folders, files, images, options
from freeride_workloads.errors import InputError
from freeride_workloads.runner import Workload

_GENERATED_CLASSES = 10
_GENERATED_BATCHES = 8
_LOSSES_AVERAGED = 8

_Batch = tuple[Tensor, Tensor]


class _FolderBatches(Dataset[_Batch | InputError]):
    """The batch of each step. It depends on the step's number alone, so a resumed run sees the same ones."""

    def __init__(self, samples: Sequence[tuple[Path, int]], batch: int, side: int, seed: int) -> None:
        self._samples = samples
        self._batch = batch
        self._side = side
        self._seed = seed
        self._epoch = -1
        self.per_epoch = math.ceil(len(samples) / batch)

    def __getitem__(self, step: int) -> _Batch | InputError:
        epoch, index = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = numpy.random.default_rng([self._seed, epoch]).permutation(len(self._samples))
        chosen = self._order.take(range(index * self._batch, (index + 1) * self._batch), mode="wrap")
        paths, labels = zip(*(self._samples[sample] for sample in chosen), strict=True)
        try:
            return torch.stack([self._pixels(path) for path in paths]), torch.tensor(labels)
        except InputError as error:
            # Raised in a worker, its message would come back buried in a traceback.
            return error

    def _pixels(self, path: Path) -> Tensor:
        square = ImageOps.fit(images.open_rgb(path), (self._side, self._side), Image.Resampling.BILINEAR)
        return images.pixels_of(square)


def _outlast_sigterm(_worker: int) -> None:
    """A worker's death would interrupt the checkpoint that SIGTERM asks for. It ends with its parent."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


class Classifier(Workload):
    """Trains the image classifier that a subclass builds."""

    _batches: Iterator[_Batch | InputError] | None = None

    @abstractmethod
    def build_network(self, classes: int) -> nn.Module: ...

    @classmethod
    def add_options(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--data", type=Path, metavar="DIR", help="a folder of images for each class; default: generated")
        add("--output", type=Path, metavar="FILE", help="where to save the trained model")
        add("--epochs", type=options.positive, default=10, help="default: 10")
        add("--batch", type=options.positive, help="default: 64 at full size, 8 at small")
        add("--learning-rate", type=options.positive_real, default=0.01, help="default: 0.01")
        add("--workers", type=options.count, default=0, help="processes that load --data; default: 0")

    def read_input(self) -> None:
        if self.settings.batch == 1:
            raise InputError("--batch 1 leaves nothing to normalise over; pass 2 or more")
        if self.settings.output:
            files.check_writable(self.settings.output)
        folder, self._images_digest = self.settings.data, 0
        if folder is None:
            self.say("no --data: training on generated input")
            self._classes = [f"generated-{label}" for label in range(_GENERATED_CLASSES)]
            return
        self._classes, self._samples = class_folders.find_samples(folder, self.say)
        self._images_digest = class_folders.digest(folder, self._samples)
        self.say(f"{len(self._samples)} images in {len(self._classes)} classes")

    def place(self) -> None:
        self._side = 224 if self.full_size else 32
        self._batch: int = self.settings.batch or (64 if self.full_size else 8)
        with self.device:
            self._network = self.build_network(len(self._classes))
        self._optimizer = torch.optim.SGD(
            self._network.parameters(), lr=self.settings.learning_rate, momentum=0.9, fused=True
        )
        self._first_losses: list[Tensor] = []
        self._last_losses: deque[Tensor] = deque(maxlen=_LOSSES_AVERAGED)
        if self.settings.data is None:
            self._generated = self._generate()
            self._per_epoch = len(self._generated)
        else:
            self._folder = _FolderBatches(self._samples, self._batch, self._side, self.settings.seed)
            self._per_epoch = self._folder.per_epoch

    def _generate(self) -> list[_Batch]:
        """A coarse pattern for each class, under noise: there is something to learn."""
        with self.device:
            patterns = functional.interpolate(torch.randn(_GENERATED_CLASSES, 3, 4, 4), size=self._side)
            labels = torch.randint(_GENERATED_CLASSES, (_GENERATED_BATCHES, self._batch))
            noise_shape = (self._batch, 3, self._side, self._side)
            return [(patterns[batch].add_(torch.randn(noise_shape)).mul_(0.5), batch) for batch in labels]

    def _next_batch(self) -> _Batch:
        if self.settings.data is None:
            return self._generated[self.done % self._per_epoch]
        if self._batches is None:
            loader = DataLoader(
                self._folder,
                batch_size=None,
                sampler=itertools.count(self.done),
                num_workers=self.settings.workers,
                pin_memory=self.device.type == "cuda",
                worker_init_fn=_outlast_sigterm,
                generator=torch.Generator(),  # or starting it would draw from dropout's random numbers
            )
            self._batches = iter(loader)
        batch = next(self._batches)
        if isinstance(batch, InputError):
            raise batch
        pixels, labels = (part.to(self.device, non_blocking=True) for part in batch)
        return pixels.float().div_(127.5).sub_(1), labels

    def advance(self) -> None:
        pictures, labels = self._next_batch()
        loss = functional.cross_entropy(self._network(pictures), labels)
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        # Losses stay on the device: reading one would make the host wait for it.
        if self.done < _LOSSES_AVERAGED:
            self._first_losses.append(loss.detach())
        self._last_losses.append(loss.detach())

    def length(self) -> int:
        return int(self.settings.epochs * self._per_epoch)

    def is_complete(self) -> bool:
        return self.done >= self.length()

    def finish(self) -> None:
        first, last = (torch.stack([*kept]).mean().item() for kept in (self._first_losses, self._last_losses))
        self.say(f"{self.done} steps; loss went from {first:.4f} to {last:.4f}")
        if not math.isfinite(last):
            raise InputError("training diverged; pass a lower --learning-rate")
        if self.settings.output:
            result = {
                "model": {name: value.cpu() for name, value in self._network.state_dict().items()},
                "classes": self._classes,
                "size": "full" if self.full_size else "small",
                "generated": self.settings.data is None,
                "first_loss": first,
                "last_loss": last,
            }
            with files.replacing(self.settings.output) as stream:
                torch.save(result, stream)

    def identity(self) -> dict[str, object]:
        return {"set of classes": self._classes, "size": self.full_size, "batch": self._batch}

    def state(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        return {
            "images": self._images_digest,
            "network": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "first_losses": self._first_losses,
            "last_losses": list(self._last_losses),
            "random": {self.device.type: torch.cuda.get_rng_state() if on_gpu else torch.get_rng_state()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        if state.get("images", self._images_digest) != self._images_digest:
            self.say(
                "the images have changed since the checkpoint: the model will have learned from both sets"
            )
        self._network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
        for group in self._optimizer.param_groups:
            group["lr"] = self.settings.learning_rate
        self._first_losses = [loss.to(self.device) for loss in state["first_losses"]]
        self._last_losses.extend(loss.to(self.device) for loss in state["last_losses"])
        if self.device.type in state["random"]:
            set_state = torch.cuda.set_rng_state if self.device.type == "cuda" else torch.set_rng_state
            set_state(state["random"][self.device.type])

    def stop(self) -> None:
        self._batches = None  # ends the loader's workers
        super().stop()
