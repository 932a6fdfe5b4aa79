"""The trainer's side of deferred receives, with a stand-in for a GPU that has nothing queued."""

import time

import pytest

from freeride import cuda, pages, signals
from freeride_sidecar.ipc.signal_page import SignalPage


@pytest.fixture
def trainer(monkeypatch):
    class Connection:
        connected = True

        def __init__(self, path, details, descriptors):
            trainer.page, trainer.words = SignalPage(descriptors[0]), pages.Page(descriptors[0])

    class Stream:
        def __init__(self, *_):
            self.is_capturing = lambda: False

        def write(self, value):
            trainer.words.words[pages.REACHED] = value

    monkeypatch.setenv("FREERIDE_SOCKET", "unused")
    monkeypatch.setattr(signals, "SidecarConnection", Connection)
    monkeypatch.setattr(cuda, "Stream", Stream)
    monkeypatch.setattr(cuda, "gpu_uuid", lambda _: "GPU-0")
    trainer = signals.Signals()
    return trainer


def iterate(trainer, deferrable=True):
    began_ns = time.monotonic_ns()
    trainer.open("recv", deferrable)
    trainer.close()
    trainer.end_iteration()
    opening = trainer.page.read(time.monotonic_ns())[0]
    assert time.monotonic_ns() - began_ns >= opening.deferred_ns
    return opening


@pytest.mark.parametrize(
    ("deferrable", "switch", "deferred_ms"),
    [(True, "1", [5, 0, 5, 0, 0]), (False, "1", [0] * 5), (True, "0", [0] * 5)],
)
def test_a_wait_is_deferred_only_where_allowed_and_advice_runs_out(
    trainer, monkeypatch, deferrable, switch, deferred_ms
):
    monkeypatch.setenv("FREERIDE_DEFER_RECEIVES", switch)
    trainer.start([0], gpu=0)
    iterate(trainer)
    trainer.page.advise(2, [True, False, True], {iterate(trainer).key: 5_000_000})
    assert [iterate(trainer, deferrable).deferred_ns / 1e6 for _ in range(5)] == deferred_ms
