"""A trainer that takes nearly the whole stand-in GPU at seeded moments, beside a side task that works."""

import ast
import random
import subprocess

import pytest

from freeride_sidecar.harvest import room
from freeride_sidecar.host import sampler
from freeride_sidecar.scheduling import lulls
from tests.gate.shared_gpu import CONTEXT, TOTAL, open_machine, program
from tests.waiting import until

HANDOVERS, SEEDS = 10_000, 4
SPARSE = {"GPU_SPARSE": "1"}
MOST = TOTAL - 2 * CONTEXT - 2 - 128  # that the trainer can have beside a parked task, with the cushion
MODULE = "__import__('handovers')"


@pytest.fixture
def machine(tmp_path, libraries, monkeypatch):
    """Its sidecar returns a task at once, and never foresees a jump."""
    monkeypatch.setattr(room, "RECALL_HOLD_NS", 2_000_000)
    monkeypatch.setattr(sampler, "_GPU_PERIOD_SECONDS", 0.002)
    monkeypatch.setattr(lulls, "_REMEMBERED", 0)
    with open_machine(tmp_path, libraries) as machine:
        machine.train()
        yield machine


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_allocation_of_the_trainer_fails_and_the_task_computes_the_same(machine, seed):
    trainer, stop, chance = machine.trainer, machine.rig.folder / "stop", random.Random(seed)
    side = machine.side(environment=SPARSE)
    side.tell(f"{MODULE}.work({seed}, {str(stop)!r})")

    def has_jumped():
        assert (trainer.child.status, side.child.status, side.snapshot().eviction) == (None, None, None)
        return trainer.has_answered()

    while machine.snapshot().recalls < HANDOVERS // SEEDS:
        trainer.tell(
            f"{MODULE}.jump({chance.getrandbits(32)}, 50, {side.child.process.pid}, {MOST - 40}, {MOST})"
        )
        until(has_jumped, "the trainer's jumps")
    stop.touch()

    rounds, *_ = result = side.answer()
    alone = subprocess.check_output(
        program(f"start(); print({MODULE}.work({seed}, {rounds}))"),
        env=machine.environment(gated=False) | SPARSE,
    )
    print(f"{machine.snapshot().recalls} recalls, {side.snapshot().parks} parks, {rounds} rounds")
    assert result == ast.literal_eval(alone.decode())
    assert rounds > 0 and side.snapshot().parks > 1
