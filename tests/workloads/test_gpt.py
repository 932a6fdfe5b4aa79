import bz2
import gzip
import json
import lzma
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from torch import distributed
from torch.nn import functional

from freeride_workloads import gpt
from freeride_workloads.transformer import Block, stage_module

TINY = ["--width", "32", "--context", "16", "--batch", "8", "--layers", "2", "--trace", "-"]


@contextmanager
def two_stages(monkeypatch, *arguments):
    """Starts the ranks as torchrun does, holding their store, so that no port is picked in advance."""
    store = distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(store.port))
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setenv("WORLD_SIZE", "2")
    ranks = []
    try:
        for rank in "01":
            monkeypatch.setenv("RANK", rank)
            command = [sys.executable, "-m", "freeride_workloads.gpt", *TINY, *arguments]
            ranks.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        yield ranks
    finally:
        for process in ranks:
            process.kill()
            process.wait()
            process.stdout.close()


def test_a_block_does_not_see_later_tokens():
    block, hidden = Block(16, 2), torch.randn(1, 5, 16)
    changed = torch.cat([hidden[:, :3], torch.randn(1, 2, 16)], dim=1)
    torch.testing.assert_close(block(hidden)[:, :3], block(changed)[:, :3])
    assert not torch.allclose(block(hidden)[:, 3:], block(changed)[:, 3:])


def test_every_cut_gives_the_same_model():
    tokens = torch.randint(256, (2, 8))

    def loss(stages):
        shape = {"layers": 4, "width": 16, "heads": 2, "context": 8, "seed": 3}
        model = torch.nn.Sequential(*(stage_module(stage, stages, **shape) for stage in range(stages)))
        return functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).item()

    assert loss(1) == loss(2) == loss(4)


@pytest.mark.slow
@pytest.mark.ci
def test_the_pipeline_learns_repeats_itself_exactly_and_stops_together_on_sigterm(monkeypatch):
    with two_stages(monkeypatch, "--iterations", "30") as ranks:
        first, last = ([json.loads(line) for line in rank.stdout] for rank in ranks)
        assert [rank.wait() for rank in ranks] == [0, 0]
    losses = [record["loss"] for record in last]
    assert len(losses) == 30
    assert losses[-1] < losses[0] - 1
    assert {record["loss"] for record in first} == {None}
    for record in first + last:
        times = [record["start_ns"], *(time for span in record["compute"] for time in span), record["end_ns"]]
        assert times == sorted(times)
        assert len(record["compute"]) == 5  # two forwards, two backwards and the optimizer

    with two_stages(monkeypatch, "--iterations", "0") as ranks:
        assert [json.loads(ranks[1].stdout.readline())["loss"] for _ in losses] == losses
        ranks[0].send_signal(signal.SIGTERM)
        later = [rank.communicate()[0] for rank in ranks]
        assert [rank.returncode for rank in ranks] == [0, 0]
        assert json.loads(later[0].splitlines()[-1])["iteration"] >= 29


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--layers", 3], "multiple of the 2 stages"),
        (["--batch", 7], "multiple of the 2 micro-batches"),
        (["--micro-batches", 1], "a micro-batch for each stage"),
        (["--data", "/dev/null"], "0 bytes do not fill a context"),
        (["--data", "no-such-text"], "no-such-text: cannot read"),
    ],
)
def test_what_cannot_train_is_refused_with_the_cause(monkeypatch, refusal, arguments, cause):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert cause in refusal(gpt, *arguments)


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_compressed_text_is_learned_as_text(tmp_path, packer):
    (tmp_path / "book").write_bytes(packer.compress(b"Once upon a time"))
    assert bytes(gpt._read_text(tmp_path / "book", 4)) == b"Once upon a time"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_not_learned(tmp_path, monkeypatch, refusal, kind):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    (tmp_path / "book").write_text("Once upon a time" * 100)
    archive = shutil.make_archive(tmp_path / "books", kind, tmp_path, "book")
    assert "is an archive" in refusal(gpt, "--data", archive)


def test_without_torchrun_it_says_how_to_start(monkeypatch, refusal):
    monkeypatch.delenv("RANK", raising=False)
    assert "torchrun" in refusal(gpt)
