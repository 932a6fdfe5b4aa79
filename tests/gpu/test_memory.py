import math
import time

import pytest

from freeride_api.states import EvictionReason
from freeride_sidecar.model import Harvest
from tests.figures import keep
from tests.waiting import until

GIB = 1 << 30

HOLDER = """
import torch, freeride
held = torch.empty({} * 2**30, dtype=torch.uint8, device="cuda")
for _ in freeride.steps(iter(int, 1)):
    held[:2**28].add_(1)
"""
CLIMBER = """
import torch
held = []
try:
    while True:
        held.append(torch.ones(2**26, dtype=torch.uint8, device="cuda"))
except torch.OutOfMemoryError:
    held_bytes, held = len(held) * 2**26, None
torch.cuda.empty_cache()
matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
times = []
for _ in range(20):
    start, end = torch.cuda.Event(True), torch.cuda.Event(True)
    start.record(); matrix @ matrix; end.record(); end.synchronize()
    times.append(start.elapsed_time(end))
print(held_bytes, int(min(times) * 1000))
"""


def hold_nearly_all(rig):
    offered = rig.snapshot().offered_bytes
    owner, _, _ = rig.side(HOLDER.format(offered // GIB - 2), offered)
    until(lambda: rig.node.task(owner).steps > 10, "the side task")
    return owner


def test_an_allocation_past_the_quota_fails_in_the_task_alone_and_a_new_quota_binds(rig):
    rig.train()
    quotas = {2: 100, 6: 25}
    sides = {quota: rig.side(CLIMBER, quota * GIB, percent) for quota, percent in quotas.items()}
    until(lambda: all(rig.node.task(owner).ended for owner, _, _ in sides.values()), "the side tasks")
    microseconds = {}
    for quota, (owner, child, output) in sides.items():
        print(quota, output.read_text(), rig.node.task(owner))
        assert (child.process.wait(), rig.node.task(owner).eviction) == (0, None)
        held_bytes, microseconds[quota] = map(int, output.read_text().split()[-2:])
        assert (quota - 1) * GIB < held_bytes <= quota * GIB
    assert microseconds[6] > microseconds[2] * 2
    rig.trainer_does("take(8)")


def test_a_trainer_that_grows_gradually_never_runs_short(rig):
    rig.train()
    owner = hold_nearly_all(rig)
    rig.trainer_does("for _ in range(80): take(0.25); time.sleep(0.1)")
    keep("unobserved", gpu=rig.device.model, gradual_growth=rig.node.task(owner).eviction.reason)
    assert rig.node.task(owner).eviction.reason in (
        EvictionReason.OFFER_SHRANK,
        EvictionReason.MEMORY_PRESSURE,
    )


def test_pressure_evicts_at_once(rig):
    rig.train()
    owner, timing = hold_nearly_all(rig), rig.folder / "back-after"
    rig.trainer_does(
        "take(torch.cuda.mem_get_info()[0] / 2**30 - 0.5); began = time.monotonic()\n"
        "while torch.cuda.mem_get_info()[0] < 2**34 and time.monotonic() < began + 20: time.sleep(0.002)\n"
        f"print(time.monotonic() - began, file=open('{timing}', 'w'), flush=True); take(12)"
    )
    keep("unobserved", memory_back_seconds=float(timing.read_text()))
    assert rig.node.task(owner).eviction.reason is EvictionReason.MEMORY_PRESSURE


@pytest.mark.parametrize("harvest", [Harvest(max_slowdown=math.inf, trainer_memory_bytes=14 * GIB)])
def test_a_sudden_jump_is_safe_under_trainer_memory_and_under_exclusive(rig):
    rig.train()
    owner = hold_nearly_all(rig)
    rig.trainer_does("take(12)")
    seen = rig.snapshot().iterations
    until(lambda: rig.snapshot().iterations > seen + 5)
    assert rig.node.task(owner).eviction is None

    began, gib = time.monotonic(), rig.device.total_bytes // GIB - 18
    rig.trainer_does(f"with freeride.exclusive(): take({gib})")
    keep("unobserved", exclusive_gib=gib, exclusive_seconds=time.monotonic() - began)
    assert rig.node.task(owner).eviction.reason is EvictionReason.EXCLUSIVE
