"""A real harvester whose trainer, tasks and clock are the test's."""

import os

from freeride import pages
from freeride.pages import Event, GrantWord, ReportWord
from freeride_api.states import Gate
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.training import Rank
from freeride_sidecar.ipc.signal_page import SignalPage
from freeride_sidecar.model import Device, GroupReading, Harvest, Reading, Task, Trainer, Usage
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling.arbiter import Tuning

MS, GIB = 1_000_000, 1 << 30
GATES = (Gate.FREEZER, Gate.STEP, Gate.LAUNCH)
START_NS = 10_000 * MS
NO_PID = 1 << 23  # more than the kernel gives out


class Group:
    def __init__(self, pid):
        self.address, self.members, self.frozen = f"cgroup:/nowhere/{pid}", frozenset([pid]), False

    def pids(self):
        return self.members

    def freeze(self):
        self.frozen = True

    def thaw(self):
        self.frozen = False

    def is_frozen(self):
        return self.frozen

    def hold(self, pids):
        assert not pids, "it is a single process"

    def kill(self):
        self.members = frozenset()


class Gpu:
    """Two ranks, and a side task under each kind of gate."""

    queues_work = True

    def __init__(self, folder, budget, first=None, ranks=2, polled=False):
        """The task under the gate `first` has the higher priority."""
        self.now_ns, self.waiting, self.sequences, self.iteration = START_NS, set(), [0, 0], 0
        self.granted = set()
        self.harvester = Harvester(Device(0, "gpu", "", 80 * GIB), self, Ledger(folder), Tuning())
        self.groups = {gate: Group(NO_PID + index) for index, gate in enumerate(GATES)}
        tasks = [Task(g, g, "gpu", GIB, self.groups[g], priority=int(g is first)) for g in GATES]
        self.harvester.assign(
            Trainer("trainer", "job", ("gpu",), Harvest(max_slowdown=budget)), tasks, START_NS
        )
        self.signals, self.grants, self.reports = [], {}, {}
        for rank in range(ranks):
            descriptor = pages.create("test", pages.SIGNAL_BYTES)
            self.signals.append(pages.Page(descriptor, pages.SIGNAL_BYTES))
            self.harvester.join(rank, Rank(NO_PID - 1, (rank,), SignalPage(descriptor), polled), START_NS)
            os.close(descriptor)
        for gate in GATES[1:]:
            gates = self.harvester.tasks[gate].suspension.gates
            grant, report, *_ = descriptors = gates.connect(gate, gate, min(self.groups[gate].members))
            self.grants[gate], self.reports[gate] = pages.Page(grant, writable=False), pages.Page(report)
            self.reports[gate].words[ReportWord.NEED_NS] = MS
            for descriptor in descriptors:
                os.close(descriptor)
        self.read()

    def release(self, pids):
        return True

    def close(self):
        for task in self.harvester.tasks.values():
            task.suspension.gates.close()

    def iterate(self, wait_ms, busy_ms=10):
        for event, milliseconds in ((Event.OPEN, busy_ms), (Event.CLOSE, wait_ms), (Event.END_ITERATION, 0)):
            self.wait(milliseconds)
            self.mark(0, event)
            self.mark(1, event)
        self.iteration += 1

    def mark(self, rank, event, key=0, deferred_us=None):
        self.sequences[rank] += 1
        sequence, page = self.sequences[rank], self.signals[rank]
        offset = pages.RING_OFFSET + sequence % pages.RING_SLOTS * pages.MARKER.size
        wait = deferred_us is not None, key, deferred_us or 0
        pages.MARKER.pack_into(page.bytes, offset, sequence, event, *wait, self.iteration, 0, b"recv")
        page.words[pages.REACHED] = sequence
        if event is not Event.END_ITERATION:
            (self.waiting.add if event is Event.OPEN else self.waiting.discard)(rank)
        self.wait(0)

    def wait(self, milliseconds):
        """As the fast loop does, it wakes on the way whenever the harvester asks."""
        end_ns = self.now_ns + milliseconds * MS
        while self.now_ns < self.harvester.wake_at_ns < end_ns:
            self._poll_at(self.harvester.wake_at_ns)
        self._poll_at(end_ns)

    def _poll_at(self, now_ns):
        self.now_ns = now_ns
        self.harvester.poll(now_ns)
        self.check()

    def scribble(self, gate, word, value):
        self.reports[gate].words[word] = value

    def read(self):
        groups = {gate: GroupReading(g.members, g.frozen, self.now_ns) for gate, g in self.groups.items()}
        usage = Usage(GIB, {pid: 1 for group in groups.values() for pid in group.pids})
        nobody = frozenset()
        self.harvester.review(Reading("gpu", self.now_ns, nobody, nobody, groups, usage), self.now_ns)
        self.check()

    def check(self):
        """Going by what the tasks see: their grant pages, and for the one without a gate, the freezer."""
        allowed = [g for g, page in self.grants.items() if page.words[GrantWord.DEADLINE_NS] > self.now_ns]
        dying = self.harvester.tasks[Gate.FREEZER].phase >= Phase.KILLING  # MPS releases only a thawed client
        allowed += [] if self.groups[Gate.FREEZER].frozen or dying else [Gate.FREEZER]
        assert len(allowed) <= 1
        assert not allowed or len(self.waiting) == len(self.signals)
        self.granted.update(allowed)
