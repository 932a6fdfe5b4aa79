"""The programs that the fan-out examples carry in their ConfigMaps."""

import json
import multiprocessing
import sys
from pathlib import Path

import pytest
import torch
import yaml
from torch.optim.optimizer import register_optimizer_step_post_hook

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch):
    def run(name, index, *arguments, checkpoints=""):
        documents = {
            each["kind"]: each for each in yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text())
        }
        monkeypatch.delenv("FREERIDE_SOCKET", raising=False)
        monkeypatch.setenv("JOB_COMPLETION_INDEX", str(index))
        monkeypatch.setenv("FREERIDE_CHECKPOINT_DIR", str(checkpoints))
        monkeypatch.setenv("FREERIDE_CHECKPOINT_INTERVAL", "0")
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        exec(documents["ConfigMap"]["data"][f"{name}.py"], {"__name__": "__main__"})

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        yield run
    torch.set_num_threads(threads)


def test_the_embedding_shards_together_cover_each_line_once(run, tmp_path):
    text, output = tmp_path / "text", tmp_path / "vectors"
    text.write_text("".join(f"line {number}\n" for number in range(200)))
    for shard in range(3):
        run("embedding", shard, f"--text={text}", "--shards=3", f"--output={output}")
    batches = [torch.load(path) for path in output.iterdir()]
    assert sorted(number for batch in batches for number in batch["lines"]) == list(range(1, 201))
    assert len(torch.cat([batch["vectors"] for batch in batches]).unique(dim=0)) == 200


def test_a_resumed_trial_of_the_sweep_gives_the_result_of_an_undisturbed_one(run, tmp_path):
    def trial(index, checkpoints=""):
        run("sweep", index, "--steps=12", f"--output={tmp_path}", checkpoints=checkpoints)
        return json.loads((tmp_path / f"{index}.json").read_text())

    forks = multiprocessing.get_context("fork")
    steps = forks.Value("i", 0)

    def crash_in_the_seventh_step(*_):
        steps.value += 1
        if steps.value == 7:
            raise MemoryError

    def attempt():
        """To the SDK, a second run in one process would be a second loop of one program."""
        process = forks.Process(target=trial, args=(0, tmp_path / "state"))
        process.start()
        process.join()
        return process.exitcode, steps.value

    undisturbed, slow_learner = trial(0), trial(4)
    (tmp_path / "0.json").unlink()
    with register_optimizer_step_post_hook(crash_in_the_seventh_step):
        assert [attempt(), attempt()] == [(1, 7), (0, 7 + 6)]
    assert json.loads((tmp_path / "0.json").read_text()) == undisturbed
    assert undisturbed["loss"] < slow_learner["loss"]
