"""What a wake-up from an open-ended grant costs the stage of `freeride bench`, and what is charged for it.

    python benchmarks/wake_ups.py --json wake-ups.json --sharing Shared resnet18 vgg19

The stage is shallow, so that it wakes often, and no receive is deferred. Its iterations take turns: rests,
predicted grants, and open-ended grants with each amount of work in flight. Predicted grants heat the GPU
alike and end in time, so the others are compared with them. A turn's first iteration is left out.
"""

import statistics
from collections import defaultdict
from dataclasses import replace

import turns

from freeride_cli.bench.figures import Blocks
from freeride_cli.bench.session import Plan
from freeride_cli.bench.trainers import Pipeline
from freeride_sidecar.scheduling.arbiter import Arbiter
from freeride_sidecar.scheduling.wake_ups import NEVER

REST, PREDICTED = "rest", "predicted"
TURNS, TURN = (REST, 1500, PREDICTED, 400, 750), 8  # numbers are microseconds in flight
SHORTEST_WAIT_NS = 2_000_000
charges = defaultdict(list)  # by iteration: how late side work ended, and what was charged for that
pieces = defaultdict(list)  # likewise: the work that waited for each grant


def turn_of(iteration):
    return TURNS[iteration // TURN % len(TURNS)]


class Cycle(Arbiter):
    _granted_in = 0

    def harvests(self, iteration):
        return turn_of(iteration) != REST and super().harvests(iteration)

    def deferrals(self):
        return {}

    def charge(self, late_ns, *details):
        before_ns = self.accounts.late_ns
        super().charge(late_ns, *details)
        charges[self._granted_in].append((late_ns / 1e6, (self.accounts.late_ns - before_ns) / 1e6))

    def _offer(self, bubble, claim, now_ns):
        if bubble.expected_ns < SHORTEST_WAIT_NS:
            return None
        self._granted_in = self.ranks.first_stage.iteration
        if not bubble.granted:
            pieces[self._granted_in].append(round(claim.piece_ns / 1e6, 2))
        grant, turn = super()._offer(bubble, claim, now_ns), turn_of(self._granted_in)
        return replace(grant, in_flight_ns=turn * 1000) if grant and grant.open_ended else grant

    def _open_ended_start(self, bubble, claim, predicted_ns):
        return claim.piece_ns, NEVER if turn_of(self._granted_in) in (REST, PREDICTED) else 0


def record(iterations):
    for each, work_ms in iterations:
        if each.number % TURN:
            yield {
                "turn": turn_of(each.number),
                "work_ms": work_ms,
                "idle_ms": round(each.idle_ns / 1e6, 2),
                "passes_ms": [round((end - start) / 1e6, 2) for start, end in each.compute],
                "late_and_charged_ms": [[round(ms, 2) for ms in pair] for pair in charges[each.number]],
                "pieces_ms": pieces[each.number],
            }


def summarize(records):
    by_turn = {turn: [each for each in records if each["turn"] == turn] for turn in TURNS}
    # Medians, since one pause of the stage's own outweighs a hundred wake-ups.
    busy_ms = {
        turn: statistics.median(sum(each["passes_ms"]) for each in its) for turn, its in by_turn.items()
    }
    idle_ms = statistics.fmean(each["idle_ms"] for each in by_turn[REST])
    for turn, its in by_turn.items():
        pairs = [pair for each in its for pair in each["late_and_charged_ms"]]
        row = {"turn": turn, "yield": statistics.fmean(each["work_ms"] for each in its) / idle_ms}
        row |= {"busy_ms": busy_ms[turn], "grants": len(pairs) / len(its)}
        if pairs:
            row["cost_ms"] = (busy_ms[turn] - busy_ms[PREDICTED]) / row["grants"]
            row["late_ms"], row["charged_ms"] = map(statistics.fmean, zip(*pairs, strict=True))
        yield {name: round(value, 3) if isinstance(value, float) else value for name, value in row.items()}


def set_up(machine, quota_bytes, cycles):
    blocks = Blocks(repeats=1, harvest=cycles * len(TURNS) * TURN, baseline=2)
    trainer = Pipeline(layers=3, nccl_receive=machine.has_gpus)
    return trainer, Plan(blocks, 0, quota_bytes, patience_seconds=40)


if __name__ == "__main__":
    turns.main(__doc__, Cycle, set_up, record, summarize, cycles=4)
