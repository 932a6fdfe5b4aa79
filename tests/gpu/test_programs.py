import contextlib
import subprocess
import sys

from freeride_api.states import Gate, SuspendMode
from tests.gpu.conftest import PROGRAMS
from tests.waiting import until


def test_unchanged_programs_compute_rightly_and_only_in_bubbles(rig):
    binary = rig.folder / "plain"
    compiler = subprocess.Popen(["nvcc", "-arch=native", "-o", binary, PROGRAMS / "side.cu"])
    rig.train()
    assert compiler.wait() == 0
    kinds = ("eager", "compile", "triton", "graph", "cupy")
    commands = {kind: [sys.executable, PROGRAMS / "side.py", kind] for kind in kinds} | {"nvcc": [binary]}
    sides = {kind: rig.side(command, suspend_mode=SuspendMode.GPU) for kind, command in commands.items()}
    gates = set()

    def all_ended():
        gates.update((task.owner, task.gate) for task in rig.snapshot().tasks)
        return all(child.status is not None for _, child, _ in sides.values())

    with contextlib.suppress(AssertionError):  # what follows says which did not end
        until(all_ended, "the programs", seconds=50)
    rig.trainer_does("pass")  # by then it has logged the last bubble
    bubbles = [tuple(map(int, line.split())) for line in (rig.folder / "bubbles").read_text().splitlines()]
    found = {}
    for kind, (owner, child, output) in sides.items():
        ends = [int(line) for line in output.read_text().splitlines() if line.isdigit()]
        late_ns = [end - max(closed for opened, closed in bubbles if opened <= end) for end in ends]
        outside_ms = [ns / 1e6 for ns in late_ns if ns > 0]
        print(
            kind, f"{len(outside_ms)} of {len(ends)} rounds were seen to end late, by (ms)", outside_ms[:20]
        )
        found[kind] = (child.status, (owner, Gate.LAUNCH) in gates, len(outside_ms) <= 3)
    assert found == dict.fromkeys(commands, (0, True, True))


def test_under_nccl_the_waits_are_the_gpus_not_the_hosts(rig):
    times = rig.folder / "times"
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    trainer = rig.node.start_trainer(
        [*command, "--nproc-per-node", "2", PROGRAMS / "nccl_pipeline.py", times]
    )
    until(lambda: rig.snapshot().iterations >= 12, "the pipeline")
    stages = rig.snapshot().stages
    harvester = rig.node.sidecar._harvesters[0]
    link = next(link for link, rank in harvester.training.ranks.items() if rank.stages == (0,))
    waited = sum(harvester.arbiter.ranks.stages[link].predictor.expectations().values()) / 1e9
    assert trainer.process.wait() == 0
    on_host, on_gpu = map(float, times.read_text().split())
    print(f"a step: {on_host:.4f} s on the host, {on_gpu:.4f} s on the GPU; stage 0's waits: {waited:.4f} s")
    assert stages == (0, 1)
    assert on_host < 0.25 * on_gpu
    assert 0.8 * on_gpu < waited < 1.1 * on_gpu
