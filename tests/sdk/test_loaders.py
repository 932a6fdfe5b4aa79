"""A resumed loop gets the batches and the random numbers of a loop that FreeRide never touched."""

import gc
import itertools
import json
import random
import signal

import numpy
import pytest
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    Sampler,
    WeightedRandomSampler,
)

import freeride
from freeride import items, random_state

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*worker processes")
SAMPLES, EPOCHS = 14, 2


@pytest.fixture(autouse=True)
def checkpoints(no_sidecar, monkeypatch, tmp_path):
    monkeypatch.setenv("FREERIDE_CHECKPOINT_DIR", str(tmp_path))
    handler = signal.getsignal(signal.SIGTERM)
    gc.freeze()  # or each loop would search all of torch's objects for open files
    yield
    gc.unfreeze()
    signal.signal(signal.SIGTERM, handler)


class Augmented(Dataset):
    def __init__(self):
        self.loaded, self.own = 0, numpy.random.default_rng(0)

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        self.loaded += 1
        return torch.tensor([index, torch.rand(()), random.random(), numpy.random.rand(), self.own.random()])


class Streamed(IterableDataset):
    def __iter__(self):
        return (torch.rand(2) for _ in range(SAMPLES))


class Eager(Sampler):
    def __iter__(self):
        return iter(torch.randperm(SAMPLES).tolist())


class Lazy(Sampler):
    def __iter__(self):
        return (random.randrange(SAMPLES) for _ in range(SAMPLES))


def loader(**options):
    return DataLoader(Augmented(), **{"batch_size": 2} | options)


LOADERS = {
    "shuffled": lambda: loader(shuffle=True),
    "workers": lambda: loader(shuffle=True, num_workers=2),
    "persistent": lambda: loader(shuffle=True, num_workers=2, persistent_workers=True),
    "own generator": lambda: loader(shuffle=True, generator=torch.Generator().manual_seed(3)),
    "unbatched": lambda: loader(shuffle=True, batch_size=None),
    "weighted": lambda: loader(sampler=WeightedRandomSampler(range(SAMPLES), SAMPLES)),
    "distributed": lambda: loader(sampler=DistributedSampler(range(SAMPLES), 1, 0)),
    "eager sampler": lambda: loader(sampler=Eager(), num_workers=2),
    "lazy sampler": lambda: loader(sampler=Lazy(), num_workers=1),
    "stream": lambda: DataLoader(Streamed(), batch_size=2),
    "list": lambda: list(torch.arange(SAMPLES / 2)),
}


def chained(batches):
    for epoch in range(EPOCHS):
        getattr(getattr(batches, "sampler", None), "set_epoch", int)(epoch)
        yield from batches


def train(make, loop, seen, evict_after=None):
    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
    for batch in loop(make()):
        seen.append((batch.tolist(), torch.rand(()).item(), random.random(), numpy.random.rand()))
        if len(seen) == evict_after:
            signal.raise_signal(signal.SIGTERM)
    return [*seen, torch.rand(()).item()]


def evicted(make, loop, *moments):
    seen = []
    for moment in moments:
        with pytest.raises(SystemExit, match="75"):
            train(make, loop, seen, moment)
    return train(make, loop, seen)


def in_steps(batches):
    return freeride.steps(batches, resume=True, epochs=EPOCHS)


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.slow
@pytest.mark.ci
def test_a_loader_goes_on_as_if_unbroken(kind, caplog):
    assert evicted(LOADERS[kind], in_steps, 1, 7, 10, 14) == train(LOADERS[kind], chained, [])
    assert all("resuming after" in message for message in caplog.messages)


@pytest.mark.parametrize("kind", ["shuffled", "workers"])
def test_so_do_epochs_that_the_program_chains_itself(kind):
    def loop(batches):
        return freeride.steps(chained(batches), resume=True)

    assert evicted(LOADERS[kind], loop, 3, 10) == train(LOADERS[kind], chained, [])


def test_what_is_done_is_not_loaded_again():
    made = []
    evicted(lambda: made.append(loader(shuffle=True)) or made[-1], in_steps, 10)
    assert made[-1].dataset.loaded == EPOCHS * SAMPLES - 10 * 2


def test_a_program_without_a_seed_still_trains_on_each_sample_once():
    def make():
        torch.seed()
        return DataLoader(range(100), shuffle=True)

    *seen, _ = evicted(make, lambda batches: freeride.steps(batches, resume=True), 60)
    assert sorted(batch for (batch,), *_ in seen) == list(range(100))


class Unseeded(Sampler):
    def __iter__(self):
        return iter(numpy.random.default_rng().permutation(SAMPLES).tolist())


def test_an_order_that_cannot_be_repeated_is_warned_of(caplog):
    evicted(lambda: loader(sampler=Unseeded()), in_steps, 6)
    assert "will differ from an undisturbed run's: the loader's Unseeded gave another order" in caplog.text
    evicted(
        lambda: enumerate(loader(sampler=Unseeded())),
        lambda pairs: freeride.steps((b for _, b in pairs), resume=True),
        6,
    )
    assert "a generator that has no fixed seed" in caplog.text


def test_a_slow_replay_and_too_many_draws_are_warned_of(caplog, monkeypatch):
    monkeypatch.setattr(items, "_SLOW_REPLAY_SECONDS", 0)
    monkeypatch.setattr(random_state, "_MOST_DRAWS", 3)
    evicted(LOADERS["stream"], in_steps, 6)
    assert "can only be read again from its start" in caplog.text
    assert "too often to repeat" in caplog.text


def test_a_checkpoint_of_the_first_release_skips_its_batches_with_a_warning(tmp_path, caplog):
    (folder := tmp_path / "checkpoint-00000001").mkdir()
    (folder / "state").touch()
    (folder / "meta.json").write_text(json.dumps({"format": 1, "steps": 7}))
    assert [batch.item() for batch in in_steps(DataLoader(range(5), num_workers=1))] == [2, 3, 4]
    assert "does not hold the loader's random state" in caplog.text


def test_an_eviction_that_breaks_the_items_while_they_are_skipped_is_no_failure():
    def numbers(broken=False):
        if broken:
            signal.raise_signal(signal.SIGTERM)
            raise RuntimeError("the signal has ended a worker")
        yield from torch.arange(4)

    def loop(batches):
        return freeride.steps(batches, resume=True)

    seen = []
    for make in (numbers, lambda: numbers(broken=True)):
        with pytest.raises(SystemExit, match="75"):
            train(make, loop, seen, evict_after=2)
    assert train(numbers, loop, seen) == train(numbers, iter, [])


def test_an_iterator_has_only_one_epoch():
    with pytest.raises(ValueError, match="cannot go through a count 2 times"):
        in_steps(itertools.count())
