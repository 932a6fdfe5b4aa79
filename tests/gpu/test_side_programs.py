"""The programs that people bring give the results of a run alone. All run at once, so nothing is timed."""

import contextlib
import json
import math
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from freeride_api.states import Gate
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import Node
from freeride_sidecar.model import Harvest, TaskSnapshot
from tests.examples.programs import Example
from tests.figures import keep
from tests.gpu.conftest import PROGRAMS, Rig
from tests.waiting import until

KINDS = Path(__file__).parents[2] / "benchmarks/programs"
GIB = 1 << 30
PATIENCE_SECONDS = float(os.environ.get("FREERIDE_TEST_PATIENCE", 120))
TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node=2"
# Each one's shell command, its quota in GiB, and by how much two runs alone may differ: some kernels add in
# any order, and an autotuner may choose either of two that are as fast.
COMPARED = {
    "graph_of_500_ms": (f"$PYTHON {KINDS}/graph_training.py --micro-batches 22 --steps 4", 12, 0),
    "decoding": (f"$PYTHON {KINDS}/decoding.py --steps 100", 9, 0),
    "graph_updates": ("./graphs", 1, 0),
    "embedding": (f"$PYTHON {KINDS}/embedding.py --layers 4 --steps 5", 3, 0),
    "triton": (f"$PYTHON {KINDS}/triton_products.py --steps 5", 2, 0),
    "torchrun": (f"$PYTHON {TORCHRUN} {KINDS}/triton_products.py --size 1024 --steps 5 | sort", 4, 0),
    "jax": (f"$PYTHON {KINDS}/jax_training.py --batch 4096 --steps 10", 8, 1e-4),
    "cudnn": (f"$PYTHON {KINDS}/cudnn_resnet.py --batch 32 --steps 3", 5, 1e-3),
}
# The examples, with small models of random weights, and likewise by how much.
EXAMPLES = {"generate": 0, "embed": 0, "lora": 1e-3, "jax_model": 1e-3}
OTHERS = {
    "timing": (f"$PYTHON {PROGRAMS}/timing.py", 3),
    "sizing": (f"$PYTHON {PROGRAMS}/sizing.py", 5),
    "launcher": (f"$PYTHON {PROGRAMS}/launcher.py", 1),
}

# The gate allocates for these, and the driver for the rest.
PARKABLE = {"decoding", "embedding", "torchrun", "jax", "sizing", "generate", "lora"}


@dataclass
class Run:
    """What one program did as a side task."""

    folder: Path
    name: str
    status: int | None = None
    seconds: float | None = None
    last: TaskSnapshot | None = None
    gates: set = field(default_factory=set)
    messages: set = field(default_factory=set)

    def read(self, suffix):
        path = self.folder / f"{self.name}.{suffix}"
        return path.read_text() if path.exists() else ""

    def figures(self):
        last = self.last
        return {
            "program": self.name,
            "status": self.status,
            "seconds": self.seconds,
            "harvested_seconds": last.harvested_seconds,
            "overruns": last.overruns,
            "peak_gib": last.peak_memory_bytes / GIB,
            "eviction": last.eviction and last.eviction.message,
            "messages": sorted(self.messages - {""})[:4],
            "lines": len(self.read("beside").splitlines()),
            "equal": self.read("beside") == self.read("alone"),
        }

    def check(self):
        """It ended well, under the launch gate, and no graph of it had to run whole."""
        whole = [message for message in self.messages if "pieces" in message]
        found = (self.status, self.last.eviction, Gate.LAUNCH in self.gates, whole)
        assert found == (0, None, True, []), self.read("beside.errors")[-1500:]


def command_for(folder, name, command, suffix):
    script = f"cd {folder}; PYTHON={sys.executable}; ({command}) >{name}.{suffix} 2>{name}.{suffix}.errors"
    return ["bash", "-o", "pipefail", "-c", script]


def example_command(folder, name):
    """It prints its losses, or else its result."""
    example = Example(name, folder / name, [f"Line {number} {'and more ' * number}" for number in range(8)])
    options = [*example.offline(), "--batch=2", *["--steps=10"] * (name == "jax_model")]
    shown = "| cut -d ' ' -f 2" if EXAMPLES[name] else f">&2 && cat {example.result} && rm {example.result}"
    return f"HF_HUB_OFFLINE=1 {shlex.join(example.command(*options))} {shown}"


def run_alone(folder, programs):
    compiler = f"nvcc -arch=native -o graphs {PROGRAMS}/graphs.cu && "
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # or it leaves the others no memory
    processes = [
        subprocess.Popen(
            command_for(folder, name, compiler * (name == "graph_updates") + command, "alone"),
            env=environment,
        )
        for name, (command, *_) in programs.items()
    ]
    for process in processes:
        process.wait()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, began = tmp_path_factory.mktemp("programs"), time.monotonic()
    compared = COMPARED | {name: (example_command(folder, name), 3) for name in EXAMPLES}
    run_alone(folder, compared)
    keep("side-programs", alone_seconds=time.monotonic() - began)
    with open_machine("nvidia") as machine, Node(machine, Harvest(max_slowdown=math.inf)) as node:
        rig = Rig(node, folder)
        rig.train(compute_seconds=0.01)
        began = time.monotonic()
        sides = {
            name: rig.side(
                command_for(folder, name, command, "beside"),
                quota * GIB,
                host_bytes=quota * GIB * (name in PARKABLE),
            )
            for name, (command, quota, *_) in (compared | OTHERS).items()
        }
        runs = {name: Run(folder, name) for name in sides}

        def all_ended():
            for name, (owner, child, _) in sides.items():
                run = runs[name]
                run.status, run.last = child.status, node.task(owner)
                run.gates.add(run.last.gate)
                run.messages.add(run.last.message)
                if run.status is not None and run.seconds is None:
                    run.seconds = time.monotonic() - began
            return all(run.status is not None for run in runs.values())

        with contextlib.suppress(AssertionError):  # the tests say which did not end
            until(all_ended, seconds=PATIENCE_SECONDS)
        keep("side-programs", gpu=rig.device.model, programs=[run.figures() for run in runs.values()])
    return runs


@pytest.mark.parametrize("name", [*COMPARED, *EXAMPLES])
def test_a_program_gives_the_results_of_a_run_alone(runs, name):
    run, tolerance = runs[name], EXAMPLES[name] if name in EXAMPLES else COMPARED[name][2]
    alone, beside = run.read("alone").splitlines(), run.read("beside").splitlines()
    assert len(alone) >= 3, run.read("alone") + run.read("alone.errors")[-1500:]
    run.check()
    if tolerance:
        alone, beside = pytest.approx(list(map(float, alone)), rel=tolerance), list(map(float, beside))
    assert beside == alone


def test_the_long_graph_is_as_long_as_its_name_says(runs):
    assert runs["graph_of_500_ms"].last.harvested_seconds > 4 * 0.5


def test_a_process_without_a_context_is_not_taken_for_one_outside_mps(runs):
    print(runs["launcher"].read("beside"))
    runs["launcher"].check()
    assert runs["launcher"].messages == {""}


def test_jax_with_its_defaults_stays_within_its_quota(runs):
    assert "OUT_OF_MEMORY" not in runs["jax"].read("beside.errors")
    assert runs["jax"].last.peak_memory_bytes > 0.7 * COMPARED["jax"][1] * GIB


def test_an_autotuner_times_no_pause(runs):
    runs["timing"].check()
    lengths_ms = sorted(map(float, runs["timing"].read("beside").split()))
    keep("side-programs", timed_median_ms=lengths_ms[len(lengths_ms) // 2], timed_longest_ms=lengths_ms[-8:])
    assert lengths_ms[-3] < 10  # a pause is no shorter than the trainer's work


def test_the_calls_by_which_serving_engines_size_themselves_give_one_quota_for_all_processes(runs):
    runs["sizing"].check()
    print(runs["sizing"].read("beside"))
    found, quota_bytes = json.loads(runs["sizing"].read("beside")), OTHERS["sizing"][1] * GIB
    assert found["totals"] == dict.fromkeys(found["totals"], quota_bytes)
    alone, beside_a_worker = found["free"]
    assert quota_bytes - GIB < alone < quota_bytes
    assert beside_a_worker <= alone - GIB
