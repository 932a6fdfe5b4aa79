r"""Real trainers on real NCCL ranks that share one GPU: their bubbles are seen, and no loss changes.

Each rank has a sidecar of its own, which reads the GPU's markers. The side tasks use no GPU: they are there
so that receives are deferred. No MPS is used, so a rank can be killed at any time. The tests can run at once
(`pytest -n 6`), and REHEARSE_ON_CPU=1 runs them over gloo.

A trainer that is not installed is skipped. DeepSpeed and Megatron-Core come with `EXTRAS=dev,trainers`.
torchtitan is kept apart, without the dependencies that these tests do not use:

    .venv/bin/pip install --no-deps --target /tmp/titan \
        torchtitan==0.2.2 torchdata tyro docstring_parser typeguard tabulate
    PYTHONPATH=/tmp/titan .venv/bin/pytest -s tests/gpu/test_pipelines.py
"""

import fcntl
import importlib.util
import json
import os
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import pytest

from tests.trainers.rig import Rig

ON_GPU = not os.environ.get("REHEARSE_ON_CPU")
FORWARD_MS = 20
WARM_UP, ITERATIONS = 5, 9


def over_nccl(rank):
    return {
        "TEST_DEVICE": "cuda",
        "DS_ACCELERATOR": "cuda",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0"),
        "LOCAL_RANK": "0",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
        "NCCL_HOSTID": f"host{rank}",
        "NCCL_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }


def nccl_rig(ranks):
    return Rig(ranks, environment=over_nccl if ON_GPU else lambda _: {"TEST_DEFERS": "1"})


@contextmanager
def turn(rig, lock, seconds):
    """What is timed has the GPU alone. Ranks that hang print where and end, so that other tests get on."""
    with Path(tempfile.gettempdir(), "freeride-test-pipelines.lock").open("w") as file:
        fcntl.flock(file, lock)
        timer, began = threading.Timer(seconds if ON_GPU else 200, rig.terminate), time.monotonic()
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            print(f"a turn took {time.monotonic() - began:.1f} s")


def iterate(rig, iterations, log):
    """Returns the losses. Logs when each iteration ended, and how many waits the ranks deferred in it."""
    losses = []
    for _ in range(iterations):
        ranks = rig.ask("run", iterations=1)
        losses.append([rank["losses"] for rank in ranks])
        log.append((time.monotonic_ns(), sum(rank["deferred"] for rank in ranks)))
    return losses


def measure(device, ends_ns):
    """The median iteration's times in ms, and the bubbles of the last."""
    iterations = [
        [(each.name, (each.end_ns - each.start_ns) / 1e6) for each in device.bubbles(a) if each.start_ns < b]
        for a, b in pairwise(ends_ns)
    ]
    waited = [sum(ms for _, ms in each) for each in iterations]
    return {
        "bubbles": statistics.median(waited),
        "trailing": statistics.median(sum(ms for k, ms in each if k == "collective") for each in iterations),
        "busy": statistics.median(
            (b - a) / 1e6 - ms for (a, b), ms in zip(pairwise(ends_ns), waited, strict=True)
        ),
        "last": [f"{kind} {ms:.0f}" for kind, ms in iterations[-1]],
        "side_steps": len(device.side_steps()),
    }


@pytest.mark.parametrize(
    ("trainer", "ranks", "options", "forward_passes", "defers"),
    [
        pytest.param("torchtitan", 2, {}, 4, True, id="torchtitan"),
        pytest.param("torchtitan", 4, {}, 4, True, id="torchtitan-fsdp"),
        pytest.param("deepspeed", 2, {"tied": True}, 3, True, id="deepspeed"),
        pytest.param("megatron", 2, {}, 4, True, id="megatron"),
        pytest.param("megatron", 2, {"chunks": 2, "overlap": True}, 8, False, id="megatron-overlapped"),
        pytest.param("torch", 2, {"schedule": "1F1B"}, 4, True, id="torch"),
        pytest.param("torch", 2, {"schedule": "Interleaved1F1B"}, 8, False, id="torch-interleaved"),
    ],
)
def test_bubbles_are_seen_and_losses_are_identical(trainer, ranks, options, forward_passes, defers):
    if not importlib.util.find_spec(trainer):
        pytest.skip(f"{trainer} is not installed")
    log = []
    with nccl_rig(ranks) as rig, ExitStack() as side_tasks:
        with turn(rig, fcntl.LOCK_SH, 60):
            rig.build(trainer, 0, **options)
            unhooked = iterate(rig, WARM_UP + ITERATIONS, [])
            rig.build(trainer, FORWARD_MS / 1000, **options)
            rig.attach()
            hooked = iterate(rig, 1, [])  # NCCL connects in it
        with turn(rig, fcntl.LOCK_EX, 15):
            hooked += iterate(rig, WARM_UP - 1, [])
            for device in rig.devices:
                side_tasks.enter_context(device.side_task())
            hooked += iterate(rig, ITERATIONS, log)
        seen = [measure(device, [ended_ns for ended_ns, _ in log]) for device in rig.devices]
        stages = [device.snapshot().stages for device in rig.devices]
    deferred = [count for _, count in log]
    print(json.dumps({"identical": hooked == unhooked, "deferred": deferred, "stages": stages, "ms": seen}))

    assert hooked == unhooked
    assert len({str(losses) for losses in hooked}) == len(hooked)
    for stage, times in zip(stages, seen, strict=True):
        # Each of two stages waits for one forward and one backward pass, which takes twice as long.
        assert times["bubbles"] > 0.6 * 3 * FORWARD_MS
        assert times["busy"] > 0.75 * 3 * FORWARD_MS * forward_passes
        assert times["trailing"] > FORWARD_MS or 1 not in stage
        assert times["side_steps"]
    assert any(deferred) or not defers


@pytest.mark.skipif(not ON_GPU, reason="it needs streams")
def test_another_stream_that_is_busy_throughout_hides_the_bubbles():
    with nccl_rig(2) as rig:
        with turn(rig, fcntl.LOCK_SH, 60):
            rig.build("torch", 0.005, schedule="1F1B", other_stream_seconds=0.3)
            rig.ask("run", iterations=1)
            rig.attach()
        with turn(rig, fcntl.LOCK_EX, 15):
            rig.ask("run", iterations=5)
        shares = [device.snapshot().bubble_share for device in rig.devices]
    print(shares)
    assert max(shares) < 0.02
