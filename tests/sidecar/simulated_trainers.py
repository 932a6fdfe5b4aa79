"""Kinds of trainer beside a real arbiter, with a modelled GPU, side task and clock."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

from freeride.pages import Event
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.deferrals import ASK_NS
from freeride_sidecar.scheduling.grants import Claim
from freeride_sidecar.scheduling.stage import Marker

MS, SECOND = 1_000_000, 1_000_000_000
RESUME_NS, REVOKE_NS = 500_000, 200_000  # from a grant to the first launch, and from a marker to the last
HIDDEN_NS = 600_000  # for which a receive waits for its time slice, and its marker for a poll
ANSWER_NS = 250_000
SPEED, BESIDE_A_RECEIVE = 0.95, 0.52  # of the side task, in a grant
# On the trainer's MPS server, side work costs it at most its own length, and lasts this many times that.
OUTRANKED = 2.3
HEAT = 0.0075  # of its length, which it also costs there: benchmarks/results/uneven-grants.json
FORWARD_NS, BACKWARD_NS, STAGES, MICRO_BATCHES = 27 * MS, 54 * MS, 4, 4
RECORDED = json.loads((Path(__file__).parents[2] / "benchmarks/results/uneven-passes.json").read_text())


@dataclass
class Totals:
    busy_ns: int = 0
    waited_ns: int = 0
    worked_ns: float = 0
    delays_ns: list = field(default_factory=list)

    @property
    def yield_(self):
        return self.worked_ns / self.waited_ns

    @property
    def slowdown(self):
        return sum(self.delays_ns) / self.busy_ns

    @property
    def heat(self):
        return HEAT * self.worked_ns / self.busy_ns

    @property
    def p99_ns(self):
        return sorted(self.delays_ns)[len(self.delays_ns) * 99 // 100]


class Device:
    """One training process, and one side task whose kernels take `kernel_ns`."""

    def __init__(self, seed, hooked, budget=0.01, isolated=True, kernel_ns=300_000):
        self.arbiter = Arbiter(Tuning(margin_ns=1_500_000), budget)
        self.arbiter.join("rank", 0, observer=not hooked)
        self.draw, self.now, self.iteration, self.totals = random.Random(seed), 0, 0, Totals()
        self.seed, self.claims, self.deferrals = seed, [], {}
        self._hooked, self._spins, self._kernel_ns = hooked, hooked and isolated, kernel_ns
        self.arbiter.shared = not isolated

    def add_side_task(self):
        self.claims = [Claim("side", need_ns=self._kernel_ns, piece_ns=self._kernel_ns)]
        self.arbiter.guard.start_over(keep_ration=False)

    def compute(self, length_ns):
        self.now += int(length_ns)
        self.totals.busy_ns += length_ns
        self.arbiter.advance(self.now)
        while self.claims and self.arbiter.study():
            pass

    def wait(self, length_ns, key=0, transfer_ns=0):
        """A transfer is the end of the wait, and cannot begin before the receive is posted."""
        deferred_ns, opened_ns = self.deferrals.get(key, 0), self.now
        asks = deferred_ns == ASK_NS
        self._mark(Event.OPEN, key, "recv", self._hooked, 0 if asks else deferred_ns, 0, asks)
        if asks:
            deferred_ns = max(self.arbiter.ranks.first_stage.wait.deferred_ns, ANSWER_NS)
        end_ns = opened_ns + max(int(length_ns), deferred_ns + transfer_ns)
        grant, granted = None, False
        while self.now < end_ns:
            earlier, grant = grant, self.arbiter.decide(self.now, self.claims)
            until_ns = min(self.arbiter.decide_at_ns, end_ns)
            if grant:
                began_ns = self.now + (0 if earlier and grant.renews(earlier) else RESUME_NS)
                shared_ns = max(until_ns - max(began_ns, opened_ns + deferred_ns), 0) * self._spins
                alone_ns = max(until_ns - began_ns, 0) - shared_ns
                self.totals.worked_ns += SPEED * (alone_ns + BESIDE_A_RECEIVE * shared_ns)
            self.now, granted = until_ns, granted or bool(grant)
        late_ns = 0
        if grant:
            queued_ns = max(grant.in_flight_ns, self._kernel_ns) * self.draw.uniform(0.6, 1)
            late_ns = int(min(REVOKE_NS + queued_ns, grant.deadline_ns - self.now))
        self.now += HIDDEN_NS * bool(late_ns and self._spins)
        self._mark(Event.CLOSE)
        if granted:
            overlap_ns = int(late_ns * (OUTRANKED if self.arbiter.shared else 1))
            self.arbiter.charge(overlap_ns, self._hooked, queued_ns=self._kernel_ns)
        self.now += late_ns
        self.totals.waited_ns += length_ns
        self.totals.delays_ns.append(self.now - opened_ns - int(length_ns))

    def end_iteration(self):
        self._mark(Event.END_ITERATION)
        self.iteration += 1
        defers = self._spins and self.claims and self.arbiter.harvests(self.iteration)
        self.deferrals = self.arbiter.deferrals() if defers else {}

    def _mark(self, event, *details):
        self.arbiter.mark("rank", Marker(event, self.now, self.iteration, *details))


def _order(stage):
    ahead = STAGES - stage - 1
    operations = [(True, index) for index in range(ahead)]
    for index in range(MICRO_BATCHES):
        operations += [(True, ahead + index)] * (ahead + index < MICRO_BATCHES) + [(False, index)]
    return operations


def _one_forward_one_backward(device, sizes, noise):
    """Stage 1 of 4. Its neighbours react to its delays."""
    done_ns, start_ns = {}, device.now

    def cost_ns(operation):
        forward, index = operation
        size = sizes[index]  # launches cost the same at any length, and attention its square
        scale = 0.04 + 0.9 * size + 0.06 * size**2 if forward else 0.02 + 0.88 * size + 0.1 * size**2
        return (FORWARD_NS if forward else BACKWARD_NS) * scale * device.draw.gauss(1, noise)

    def ready_ns(stage, operation):
        source = stage - 1 if operation[0] else stage + 1
        return end_ns(source, operation) if 0 <= source < STAGES else start_ns

    def end_ns(stage, operation):
        if (stage, operation) not in done_ns:
            place = _order(stage).index(operation)
            free_ns = end_ns(stage, _order(stage)[place - 1]) if place else start_ns
            done_ns[stage, operation] = max(free_ns, ready_ns(stage, operation)) + cost_ns(operation)
        return done_ns[stage, operation]

    for key, operation in enumerate(_order(1)):
        device.wait(max(ready_ns(1, operation) - device.now, 0), key)
        device.compute(cost_ns(operation))
        done_ns[1, operation] = device.now
    device.wait(end_ns(0, _order(0)[-1]) - device.now, key=99)
    device.compute(5 * MS)
    device.end_iteration()


def pipeline(device):
    _one_forward_one_backward(device, [1] * MICRO_BATCHES, 0.005)


def uneven(device):
    """Its passes vary by 1%. Those of a real GPU vary more, as in `recorded`, and yield less."""
    sizes = [0.3 + 2.7 * device.draw.betavariate(1, 2 / 0.7) for _ in range(MICRO_BATCHES)]
    _one_forward_one_backward(device, sizes, 0.01)


def recorded(device):
    """The waits and passes of `uneven` on an H200, from an iteration that depends on the seed."""
    iterations = RECORDED["wait_and_pass_ms"]
    for key, (wait_ms, pass_ms) in enumerate(
        iterations[(device.iteration + 120 * device.seed) % len(iterations)]
    ):
        device.wait(wait_ms * MS, key)
        device.compute(pass_ms * MS)
    device.end_iteration()


def stalls(device):
    """Steps of 80 ms with a gap after each, of which one in four is a stall."""
    device.compute(80 * MS)
    stalled = device.draw.random() < 0.25
    device.wait(device.draw.uniform(20, 500) * MS if stalled else device.draw.uniform(0.1, 1.5) * MS)


def rollouts(device):
    """Steps of 80 ms, after each of which it reads the loss."""
    for _ in range(62):
        device.compute(80 * MS)
        device.wait(device.draw.uniform(0.1, 0.5) * MS)
    device.compute(40 * MS)
    device.wait(device.draw.uniform(3, 8) * SECOND)


def run(trainer, seed, seconds=120, hooked=False, settle=0, **settings):
    """Returns the device, with the totals from `settle` iterations after its side task came."""
    device = Device(seed, hooked or trainer in (pipeline, uneven, recorded), **settings)
    while not device.arbiter.warm:
        trainer(device)
    device.add_side_task()
    for _ in range(settle):
        trainer(device)
    device.totals, end_ns = Totals(), device.now + seconds * SECOND
    while device.now < end_ns:
        trainer(device)
    return device
