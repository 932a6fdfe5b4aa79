"""The programs that people bring: their yields, how soon they start, and that their results hold."""

import json
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from tests.examples.programs import NAMES, Example
from tests.gpu.conftest import PROGRAMS
from tests.waiting import until

KINDS = Path(__file__).parents[2] / "benchmarks/programs"
# By how much two runs alone may differ in their first steps: some kernels add in any order, and an autotuner
# may choose either of two that are as fast.
TOLERANCES = {"embedding": 0, "decoding": 0, "graph_training": 0, "triton_products": 0}
TOLERANCES |= {"lora": 1e-3, "jax_training": 1e-3, "cudnn_resnet": 1e-2}
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """By kind: its row, and the numbers that it printed alone and beside the trainer."""
    folder = tmp_path_factory.mktemp("kinds")
    # Or the run alone, which comes first, would seem to start slowly.
    subprocess.run([sys.executable, "-c", "import jax, peft, torchvision, triton"], check=True)
    command = [sys.executable, "-m", "freeride_cli", "bench", "--repeats", "2", "--json", "rows.json"]
    for kind in TOLERANCES:
        program = shlex.join([sys.executable, str(KINDS / f"{kind}.py")])
        command += ["--side", f"{program} | tee {kind}${{FREERIDE_SOCKET:+-beside}}"]
    subprocess.run(command, cwd=folder, check=True)
    rows = json.loads((folder / "rows.json").read_text())["rows"]

    def numbers(name):
        return [float(line) for line in (folder / name).read_text().split("\n")[:-1]]

    return {
        kind: (row, numbers(kind), numbers(f"{kind}-beside"))
        for kind, row in zip(TOLERANCES, rows, strict=True)
    }


def test_the_kinds_yield_80_percent_on_average(measured):
    assert statistics.fmean(row["yield"] for row, _, _ in measured.values()) >= 0.8


@pytest.mark.parametrize("kind", TOLERANCES)
def test_each_kind_yields_65_percent_within_the_budget(measured, kind):
    row, _, _ = measured[kind]
    assert (row["note"], row["yield"] >= 0.65, row["slowdown"] <= 0.01) == ("", True, True), row


@pytest.mark.parametrize("kind", TOLERANCES)
def test_each_kind_gives_the_results_of_a_run_alone(measured, kind):
    _, alone, beside = measured[kind]
    count = 10 if TOLERANCES[kind] else min(len(alone), len(beside))
    assert count >= 10
    assert beside[:count] == pytest.approx(alone[:count], rel=TOLERANCES[kind], abs=0)


@pytest.mark.parametrize("kind", TOLERANCES)
def test_each_kinds_first_step_comes_within_twice_its_time_alone_over_the_bubble_share(measured, kind):
    row, _, _ = measured[kind]
    assert row["first_step_seconds"] <= 2 * row["alone_first_step_seconds"] / row["bubble_share"]


def run_in_bubbles(rig, command, quota_bytes=8 << 30):
    """Returns what it printed, and the messages that its status had."""
    owner, child, output = rig.side(command, quota_bytes)
    messages = set()

    def has_ended():
        messages.add(rig.node.task(owner).message)
        return child.status is not None

    until(has_ended, "the program", seconds=600)
    assert (child.status, rig.node.task(owner).eviction) == (0, None), output.read_text()
    return output.read_text(), {message for message in messages if "pieces" in message}


def test_a_graph_of_500_ms_runs_and_gives_the_results_of_a_run_alone(rig):
    command = [sys.executable, KINDS / "graph_training.py", "--micro-batches", "20", "--steps", "5"]
    alone = subprocess.check_output(command, text=True).split()
    rig.train()
    printed, messages = run_in_bubbles(rig, command, 20 << 30)
    assert (printed.split()[-5:], messages) == (alone, set())
    assert rig.snapshot().harvested_seconds > 5 * 0.5


def test_every_update_of_a_graph_reaches_its_pieces(rig):
    binary = rig.folder / "graphs"
    subprocess.run(["nvcc", "-arch=native", "-o", binary, PROGRAMS / "graphs.cu"], check=True)
    alone = subprocess.check_output([binary], text=True)
    rig.train()
    assert run_in_bubbles(rig, [binary]) == (alone, set())


def test_the_processes_that_torchrun_starts_each_give_the_results_of_a_run_alone(rig):
    program = [KINDS / "triton_products.py", "--steps", "20"]
    alone = subprocess.check_output([sys.executable, *program], text=True).split()
    rig.train()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    run_in_bubbles(
        rig, [*torchrun, "--nproc-per-node=3", "--redirects=1", f"--log-dir={rig.folder}/ranks", *program]
    )
    assert [log.read_text().split() for log in rig.folder.glob("ranks/**/stdout.log")] == [alone] * 3


_SIZING = """
import jax, pynvml, torch
pynvml.nvmlInit()
print("sizes", torch.cuda.mem_get_info()[1], torch.cuda.get_device_properties(0).total_memory,
      pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).total)
assert jax.numpy.ones(8).sum() == 8 and jax.devices()[0].platform == "gpu"
"""


def test_the_calls_by_which_serving_engines_and_jax_size_themselves_give_the_quota(rig):
    rig.train()
    printed, _ = run_in_bubbles(rig, _SIZING, 30 << 30)
    assert printed.partition("sizes")[2].split()[:3] == [str(30 << 30)] * 3
    assert "OUT_OF_MEMORY" not in printed


_VLLM = """
import vllm
engine = vllm.LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
prompts = ["The capital of France is", "The capital of Japan is"] * 8
print([each.outputs[0].text for each in engine.generate(prompts, vllm.SamplingParams(temperature=0))])
"""


def test_vllm_generates_with_its_default_flags(rig):
    pytest.importorskip("vllm")
    rig.train()
    printed, _ = run_in_bubbles(rig, _VLLM, 30 << 30)
    assert "Paris" in printed
    assert "Tokyo" in printed


@pytest.mark.parametrize("name", NAMES)
def test_an_example_runs_in_bubbles(rig, name):
    example = Example(name, rig.folder / "data", [f"Line {number} of the text" for number in range(200)])
    rig.train()
    run_in_bubbles(rig, example.command(*example.offline(), "--batch=16"))
    assert example.result.stat().st_size > 0
