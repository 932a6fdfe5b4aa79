"""Parking and the handover on a real GPU.

FREERIDE_PARKS, FREERIDE_MOVES and FREERIDE_JUMPS set the counts, and FREERIDE_JUMP_GIB a jump's size.
"""

import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import time
from functools import partial

import pytest

from freeride.pages import AccountWord
from freeride_api.states import Waits
from freeride_sidecar.harvest import room
from freeride_sidecar.model import Harvest
from freeride_sidecar.scheduling.arbiter import Tuning
from tests.figures import keep
from tests.gpu.conftest import PROGRAMS
from tests.waiting import until

GIB = 1 << 30
PARKS = int(os.environ.get("FREERIDE_PARKS", 200))
MOVES = int(os.environ.get("FREERIDE_MOVES", 7))
JUMPS = int(os.environ.get("FREERIDE_JUMPS", 300))
JUMP_GIB = int(os.environ.get("FREERIDE_JUMP_GIB", 24))
KINDS = ("torch", "expandable", "async", "graph", "expandable-graph", "cupy", "nvcc")
ALLOCATORS = {"expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
OBSERVED = Harvest(max_slowdown=math.inf, waits=Waits.ALL)


@pytest.fixture(autouse=True)
def account_of_a_failure(rig, request):
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        device = rig.snapshot()
        print("\n", device.state, device.message, "trainer:", rig.trainer and rig.trainer.status)
        for task in device.tasks:
            print(task.owner, task.state, task.gate, task.eviction, task.parked, task.cannot_park)
        for output in sorted(rig.folder.glob("side-*")):
            print(output.name, output.read_text().replace("...", "")[-400:])


def spread(values):
    return [round(pick(values), 1) for pick in (min, statistics.median, max)] if values else []


class Program:
    """One of parked.py's, as a side task, and the same again with the GPU to itself."""

    def __init__(self, rig, kind, mebibytes):
        self.rig, self.kind, self.folder = rig, kind, rig.folder / kind
        (self.folder / "alone").mkdir(parents=True)
        start = [rig.folder / "parked"] if kind == "nvcc" else [sys.executable, PROGRAMS / "parked.py"]
        self._command = [*start, kind, str(mebibytes)]
        self._variables = {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS.get(kind.split("-")[0], "")}
        quota = (mebibytes << 20) * 5 // 4 + 2 * GIB
        self.owner, self.child, self._output = rig.side(
            [*self._command, self.folder], quota, variables=self._variables, host_bytes=quota
        )
        self._alone = None

    def go(self):
        (self.folder / "go").touch()

    def prepare_alone(self, stack):
        command, environment = [*self._command, self.folder / "alone"], os.environ | self._variables
        self._alone = stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
        stack.callback(lambda: (self.folder / "alone/go").exists() or self._run_alone(0))

    @property
    def printed(self):
        return self._output.stat().st_size

    @property
    def works(self):
        return self.child.status is not None or "..." in self._output.read_text()[-3:]

    @property
    def parking(self):
        return self.rig.node.sidecar._harvesters[0].tasks[self.owner].parking

    @property
    def host_is_ready(self):
        return self.parking.pages.total(AccountWord.PINNED) >= self.parking.movable_bytes > 0

    @property
    def result(self):
        return self._output.read_text().split()[-2:] if self.child.status == 0 else ["0", "none"]

    def _run_alone(self, rounds):
        (self.folder / "alone/next").write_text(str(rounds))
        (self.folder / "alone/next").rename(self.folder / "alone/go")

    def describe(self):
        task = self.rig.node.task(self.owner)
        figures = {"status": self.child.status, "parks": task.parks, "result": self.result}
        figures |= {"peak_mib": task.peak_memory_bytes >> 20, "residue_mib": self.parking.residue_bytes >> 20}
        return figures | {"eviction": task.eviction, "cannot_park": task.cannot_park}


def await_all(programs, condition, what, seconds):
    """Goes on without those that have ended. What follows says which did not get there."""
    with contextlib.suppress(AssertionError):
        return until(lambda: all(p.child.status is not None or condition(p) for p in programs), what, seconds)
    print(
        f"\ngave up on {what}:",
        [each.kind for each in programs if each.child.status is None and not condition(each)],
    )
    return False


def finish(programs):
    for each in programs:
        (each.folder / "stop").touch()
    await_all(programs, lambda _: False, "their ends", 10)


def compare(programs, measured):
    """By kind, whether its result is that of as many rounds alone."""
    for each in programs:
        each._run_alone(each.result[0])
    alone = {each.kind: each._alone.communicate()[0].decode().split()[-2:] for each in programs}
    for each in programs:
        measured(**{each.kind: {"identical": each.result == alone[each.kind], **each.describe()}})
    return {each.kind: each.result == alone[each.kind] for each in programs}


def start(rig, programs):
    rig.await_ready()
    for each in programs:
        each.go()
    await_all(programs, lambda each: each.works, "their first rounds", 25)


@contextlib.contextmanager
def parked(rig, programs):
    rig.trainer_does("(block := freeride.exclusive()).__enter__()")
    yield
    rig.trainer_does("block.__exit__(None, None, None)")
    assert await_all(programs, lambda each: not each.parking.holds, "their return", 5)


def test_unchanged_programs_are_parked_again_and_again_and_compute_the_same(rig):
    measured = partial(keep, "parks", gpu=rig.device.model)
    rig.start_trainer("trainer.py", 0.002, 0.015)
    compiler = subprocess.Popen(["nvcc", "-arch=native", "-o", rig.folder / "parked", PROGRAMS / "parked.cu"])
    programs = [Program(rig, kind, 64) for kind in KINDS[:-1]]
    assert compiler.wait() == 0
    programs.append(Program(rig, KINDS[-1], 64))
    with contextlib.ExitStack() as stack:
        for each in programs:
            each.prepare_alone(stack)
        start(rig, programs)
        measured(started=[each.kind for each in programs if each.printed and each.child.status is None])
        began, worked, stayed = time.monotonic(), dict.fromkeys(KINDS, 0), dict.fromkeys(KINDS, 0)
        for _ in range(PARKS):
            with parked(rig, programs):
                before = {each: each.printed for each in programs}
                for each in programs:
                    stayed[each.kind] += each.parking.parked_bytes < max(each.parking.movable_bytes, 1)
            assert await_all(programs, lambda each, before=before: each.printed > before[each], "work", 5)
            for each, printed in before.items():
                worked[each.kind] += each.printed > printed
        seconds = round(time.monotonic() - began, 1)
        measured(parks=PARKS, seconds=seconds, worked_between=worked, stayed_on_the_gpu=stayed)
        finish(programs)
        assert compare(programs, measured) == dict.fromkeys(KINDS, True)
    assert not any(stayed.values())
    assert worked == dict.fromkeys(KINDS, PARKS)


def test_a_move_takes_at_most_30_ms_a_gibibyte(rig):
    measured = partial(keep, "moves", gpu=rig.device.model)
    rig.start_trainer("trainer.py", 0.002, 0.04)
    waiting = [Program(rig, kind, 4096) for kind in ("torch", "expandable")]
    medians = []
    for each in waiting:
        start(rig, [each])
        began, moves = time.monotonic(), {"out": [], "back": []}
        assert await_all([each], lambda each: each.host_is_ready, "the host's memory", 8)
        pinning_seconds, earlier_parks = round(time.monotonic() - began, 1), each.parking.parks

        def note(direction, each=each, moves=moves):
            parking = each.parking
            ms = (parking.ended_ns - parking.ordered_ns) / 1e6
            moves[direction].append(round(ms * GIB / max(parking.movable_bytes, 1), 1))

        for _ in range(MOVES):
            with parked(rig, [each]):
                note("out")
                time.sleep(0.06)  # for a reading
                left_mib = rig.node.task(each.owner).memory_bytes >> 20
            note("back")
        sizes = {"gib": each.parking.movable_bytes / GIB, "left_on_the_gpu_mib": left_mib}
        measured(**{each.kind: {**sizes, "pinning_seconds": pinning_seconds, "ms_a_gib": moves}})
        task = rig.node.task(each.owner)
        assert (task.parks - earlier_parks, task.eviction, each.child.status) == (MOVES, None, None)
        assert left_mib < 1536
        medians += map(statistics.median, moves.values())
        rig.node.dismiss([each.owner])
    assert max(medians) <= 30


def test_backing_costs_a_task_under_one_percent(rig):
    rig.node.release()
    order, quota, runs = (False, True, True, False), 8 * GIB, {False: [], True: []}
    sides = [
        rig.side(
            [sys.executable, PROGRAMS / "timed.py", rig.folder / f"go-{i}"], quota, host_bytes=quota * backed
        )
        for i, backed in enumerate(order)
    ]
    for index, (owner, child, output) in enumerate(sides):
        (rig.folder / f"go-{index}").touch()
        until(lambda owner=owner: rig.node.task(owner).ended, "the program", 30)
        assert child.process.wait() == 0, output.read_text()[-900:]
        runs[order[index]].append(json.loads(output.read_text().splitlines()[-1]))
    step_ms = {backed: statistics.mean(run["step_ms"] for run in runs[backed]) for backed in runs}
    cost = step_ms[True] / step_ms[False] - 1
    keep("backing", gpu=rig.device.model, backed=runs[True], plain=runs[False], cost=cost)
    assert step_ms[True] < 1.01 * step_ms[False]


@pytest.mark.parametrize("harvest", [OBSERVED])
def test_a_trainer_that_jumps_never_fails_and_its_side_task_computes_the_same(rig, monkeypatch):
    """The task holds more than a jump leaves. It comes back sooner than by default, to meet more jumps."""
    measured = partial(keep, "jumps", gpu=rig.device.model)
    monkeypatch.setattr(room, "RECALL_HOLD_NS", 50_000_000)
    rig.node.retune(OBSERVED, Tuning(warm_up_ns=30_000_000))
    rig.start_trainer("jumper.py", JUMPS, JUMP_GIB << 10, 1536)
    program = Program(rig, "torch", 1280)
    with contextlib.ExitStack() as stack:
        program.prepare_alone(stack)
        until((rig.folder / "grown").exists, "the trainer's memory")
        start(rig, [program])
        (rig.folder / "jump").touch()
        began, record = time.monotonic(), rig.folder / "jumps"
        until(lambda: record.exists() or rig.trainer.status is not None, "the jumps", 10 + JUMPS)
        seen, device = json.loads(record.read_text()), rig.snapshot()
        measured(
            jumps=JUMPS,
            jump_gib=JUMP_GIB,
            seconds=round(time.monotonic() - began, 1),
            failed=seen["failed"],
            recalls=device.recalls,
            recall_seconds=device.recall_seconds,
            allocation_ms=spread(seen["waits_ms"]),
            allocation_alone_ms=spread(seen["alone_waits_ms"]),
            free_less_alone_mib=spread(seen["free_less_alone_mib"]),
        )
        finish([program])
        assert (compare([program], measured), seen["failed"]) == ({"torch": True}, 0)
    assert device.recalls >= JUMPS // 4
    assert max(map(abs, seen["free_less_alone_mib"])) < 256
