import json
import statistics
import subprocess
import sys

import pytest

from freeride_workloads.neighbours import Lengths, order


@pytest.mark.slow
@pytest.mark.ci
def test_a_replay_repeats_its_losses_and_no_full_collection_walks_torchs_objects():
    program = (
        "import gc; from freeride_workloads.modelled_stage import main; "
        "main(['--device=cpu', '--replay=3', '--iterations=7', '--trace=-']); print(len(gc.get_objects()))"
    )

    *lines, tracked = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()

    losses = [json.loads(line)["loss"] for line in lines]
    assert len(set(losses[:3])) == 3
    assert losses[3:] == losses[:4]
    assert int(tracked) < 20_000  # importing torch makes hundreds of thousands


def test_the_modelled_stages_follow_1f1b():
    orders = [" ".join(f"{kind[0]}{index}" for kind, index in order(stage, 4, 4)) for stage in (1, 3)]
    assert orders == ["f0 f1 f2 b0 f3 b1 b2 b3", "f0 b0 f1 b1 f2 b2 f3 b3"]


@pytest.mark.parametrize("micro_batches", [1, 4, 64])
def test_uneven_lengths_average_the_context_and_each_is_timed_first(micro_batches):
    lengths = Lengths(1024, micro_batches, uneven=True)
    first = len(lengths.calibration)
    drawn = [tokens for n in range(4096 // micro_batches) for tokens in lengths.of(first + n)]

    assert statistics.fmean(drawn) == pytest.approx(1024, rel=0.03)
    assert min(drawn) < 0.4 * 1024 < 2.6 * 1024 < max(drawn) <= 3 * 1024
    assert set(drawn) <= {tokens for n in range(first) for tokens in lengths.of(n)}
    assert set(lengths.of(0)) == {3 * 1024}
