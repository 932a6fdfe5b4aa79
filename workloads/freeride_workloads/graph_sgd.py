"""Matrix factorisation by stochastic gradient descent over a graph of ratings, as a side task."""

import argparse
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy
import torch
from torch import Tensor

from freeride_workloads import files, graphs, options, runner
from freeride_workloads.errors import InputError

_BATCHES_PER_STEP = 5
_FEWEST_BATCHES = 16
_PENALTY = 0.02
_UPDATES_SUMMED = 4
_GENERATED_RANK = 4

_Batch = tuple[Tensor, Tensor, Tensor]


class _Side:
    """The users, or the items: a bias and a row of factors for each."""

    def __init__(self, rows: int, factors: int, batches: Sequence[Tensor], learning_rate: float) -> None:
        device = batches[0].device
        self.factors = torch.randn(rows, factors, device=device).mul_(0.1)
        self.biases = torch.zeros(rows, device=device)
        ratings = torch.zeros(rows, device=device)
        for batch in batches:
            ratings.index_add_(0, batch, ratings.new_ones(len(batch)))
        # A batch's updates to one row add up, which would throw a popular row far past its optimum.
        self._rates = learning_rate / ratings.div_(len(batches) * _UPDATES_SUMMED).clamp_(min=1)

    def descend(self, rows: Tensor, own: Tensor, other: Tensor, errors: Tensor) -> None:
        rates = self._rates.index_select(0, rows)
        pulls = rates * errors
        self.biases.index_add_(0, rows, pulls)
        changes = (other * pulls[:, None]).addcmul_(own, rates[:, None], value=-_PENALTY)
        self.factors.index_add_(0, rows.long(), changes)  # on a CPU, 32-bit indices take a far slower path

    def write(self, stream: BinaryIO, ids: Iterable[str], spread: float) -> None:
        biases = (self.biases * spread).tolist()
        factors = (self.factors * math.sqrt(spread)).cpu().numpy()
        for row, name in enumerate(ids):
            entry = json.dumps({"bias": biases[row], "factors": factors[row].tolist()})
            stream.write(f"{',' if row else ''}\n{json.dumps(name)}: {entry}".encode())


class GraphSgd(runner.Workload):
    """Learn to predict ratings from a vector for each user and each item."""

    name = "graph_sgd"

    @classmethod
    def add_options(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--ratings", type=Path, metavar="FILE", help="user, item, rating on each line; default: generated"
        )
        add("--output", type=Path, metavar="FILE", help="where to write the model, as JSON")
        add("--epochs", type=options.positive, default=20, help="default: 20")
        add("--factors", type=options.positive, help="default: 64 at full size, 16 at small")
        add("--learning-rate", type=options.positive_real, default=0.03, help="default: 0.03")
        graphs.add_options(parser)

    def read_input(self) -> None:
        settings = self.settings
        if settings.output:
            files.check_writable(settings.output)
        self._ratings = None
        if settings.ratings is None:
            self.say("no --ratings: factorising generated input")
            self._mean, self._spread = 0.0, 1.0
            return
        self._ratings = ratings = graphs.read_ratings(
            settings.ratings,
            self.say,
            header=settings.header,
            text_ids=settings.text_ids,
            columns=settings.columns,
        )
        self._digest = graphs.digest(ratings.users, ratings.items, ratings.values)
        # Standardised, ratings on any scale suit one learning rate.
        self._mean = float(ratings.values.mean(dtype=numpy.float64))
        self._spread = float(ratings.values.std(dtype=numpy.float64)) or 1.0
        ratings.values[:] = (ratings.values - self._mean) / self._spread
        order = numpy.random.default_rng(settings.seed).permutation(len(ratings.values))
        for column in (ratings.users, ratings.items, ratings.values):
            column[:] = column[order]
        self.say(f"{len(order)} ratings by {len(ratings.user_ids)} users of {len(ratings.item_ids)} items")

    def place(self) -> None:
        batch = 1 << 20 if self.full_size else 1 << 12
        if ratings := self._ratings:
            users, items = len(ratings.user_ids), len(ratings.item_ids)
            batch = min(batch, math.ceil(len(ratings.values) / _FEWEST_BATCHES))
            columns = (ratings.users, ratings.items, ratings.values)
            parts = (torch.from_numpy(column).to(self.device).split(batch) for column in columns)
            self._batches: list[_Batch] = list(zip(*parts, strict=True))
        else:
            users, items, batches = (1_000_000, 100_000, 64) if self.full_size else (2_000, 500, 32)
            self._batches = self._generate(users, items, batches, batch)
            self._digest = f"generated, {users} users, on {self.device.type}"
        self._factors: int = self.settings.factors or (64 if self.full_size else 16)
        rate = self.settings.learning_rate
        self._users = _Side(users, self._factors, [batch[0] for batch in self._batches], rate)
        self._items = _Side(items, self._factors, [batch[1] for batch in self._batches], rate)

    def _generate(self, users: int, items: int, batches: int, batch: int) -> list[_Batch]:
        """Ratings that a few hidden tastes explain, but for some noise."""
        generated = []
        with self.device:
            tastes, traits = torch.randn(users, _GENERATED_RANK), torch.randn(items, _GENERATED_RANK)
            for _ in range(batches):
                user, item = (torch.randint(rows, (batch,), dtype=torch.int32) for rows in (users, items))
                liking = (tastes.index_select(0, user) * traits.index_select(0, item)).sum(dim=1)
                values = liking.div_(math.sqrt(_GENERATED_RANK)).add_(torch.randn(batch), alpha=0.1)
                generated.append((user, item, values))
        return generated

    def _compare(self, batch: _Batch) -> tuple[Tensor, Tensor, Tensor]:
        """A batch's user factors and item factors, and how far each rating is above its prediction."""
        users, items, values = batch
        tastes = self._users.factors.index_select(0, users)
        traits = self._items.factors.index_select(0, items)
        biases = self._users.biases.index_select(0, users) + self._items.biases.index_select(0, items)
        return tastes, traits, values - biases - (tastes * traits).sum(dim=1)

    def advance(self) -> None:
        for index in range(self.done * _BATCHES_PER_STEP, (self.done + 1) * _BATCHES_PER_STEP):
            batch = self._batches[index % len(self._batches)]
            tastes, traits, errors = self._compare(batch)
            # Bounded, so that one wild rating cannot make the factors diverge.
            errors.clamp_(-4, 4)
            self._users.descend(batch[0], tastes, traits, errors)
            self._items.descend(batch[1], traits, tastes, errors)

    def is_complete(self) -> bool:
        return bool(self.done * _BATCHES_PER_STEP >= self.settings.epochs * len(self._batches))

    def finish(self) -> None:
        squares = torch.stack([self._compare(batch)[2].square().sum() for batch in self._batches])
        rmse = self._spread * math.sqrt(squares.sum().item() / sum(len(batch[2]) for batch in self._batches))
        self.say(
            f"{self.done} steps; RMSE on the training ratings {rmse:.4f}; of their mean {self._spread:.4f}"
        )
        if not math.isfinite(rmse):
            raise InputError("training diverged; pass a lower --learning-rate")
        if self.settings.output:
            self._write(rmse)

    def _write(self, rmse: float) -> None:
        ids: list[Iterable[str]] = (
            [self._ratings.user_ids, self._ratings.item_ids]
            if self._ratings
            else [
                [f"generated-{row}" for row in range(len(side.biases))] for side in (self._users, self._items)
            ]
        )
        # Row by row: as Python objects, the whole model would take many times its own size.
        with files.replacing(self.settings.output) as stream:
            stream.write(f'{{"mean": {self._mean}, "rmse": {rmse},\n"users": {{'.encode())
            self._users.write(stream, ids[0], self._spread)
            stream.write(b'},\n"items": {')
            self._items.write(stream, ids[1], self._spread)
            stream.write(b"}}\n")

    def identity(self) -> dict[str, object]:
        return {"set of ratings": self._digest, "number of factors": self._factors, "size": self.full_size}

    def state(self) -> dict[str, Any]:
        return {
            "user_factors": self._users.factors,
            "user_biases": self._users.biases,
            "item_factors": self._items.factors,
            "item_biases": self._items.biases,
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])


def main(argv: Sequence[str] | None = None) -> None:
    runner.run(GraphSgd, argv)


if __name__ == "__main__":
    main()
