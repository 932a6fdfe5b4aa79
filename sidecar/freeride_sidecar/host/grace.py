"""An evicted side task's time to save, in which its programs end and nothing starts its next command.

A program that saves on SIGTERM may exit 0, so the shell or script that waits for it must never run again.
That one is stopped and not killed, since a container's first process takes all the others with it.
"""

import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from freeride_sidecar.host import processes
from freeride_sidecar.model import ProcessGroup

Pids = frozenset[int]


class _Family:
    """Who started whom, among a group's living processes."""

    def __init__(self, pids: Pids) -> None:
        living = [process for process in map(processes.describe, pids) if process]
        self.parents = {process.pid: process.parent for process in living}
        self.copies = frozenset(process.pid for process in living if process.is_copy)
        self.pids = frozenset(self.parents)

    def above(self, pids: Iterable[int]) -> Pids:
        return frozenset(ancestor for pid in pids for ancestor in self._ancestors(pid))

    def below(self, pids: Pids) -> Pids:
        return frozenset(pid for pid in self.pids if not pids.isdisjoint(self._ancestors(pid)))

    def _ancestors(self, pid: int) -> Iterator[int]:
        while (pid := self.parents.get(pid, 0)) in self.parents:
            yield pid


@dataclass(frozen=True)
class Grace:
    """The part that each of a task's processes has in its eviction."""

    savers: Pids
    held: Pids  # they wait for a saver
    bystanders: Pids  # they and their children have nothing to save

    @classmethod
    def begin(cls, group: ProcessGroup, stepping: Pids, stepped: Pids, told: Pids = frozenset()) -> "Grace":
        """Call before the step gates tell those `stepping`. Those that `stepped` are past their loop.

        SIGTERM goes only to those that handle it: the others would die at once, perhaps with work in flight.
        Those that are `told` get it from someone else.
        """
        family = _Family(group.pids())
        loops = stepping | (stepped & family.pids)
        listeners = frozenset(pid for pid in family.pids if processes.handles(pid, signal.SIGTERM))
        listeners -= stepping | family.above(stepping) | family.below(stepping)
        # A filter such as gzip would drop what it holds of a loop's rows. It ends when they do.
        listeners -= _downstream(loops, family.pids) - loops
        # Until it has become its command, a shell's child has the shell's handler.
        forks = filter(processes.is_shell, family.copies)
        listeners -= {pid for pid in forks if family.parents[pid] in listeners}
        # A shell goes on after its trap, and runs that only once its command has ended.
        listeners -= set(filter(processes.is_shell, family.above(listeners | loops)))
        savers = listeners | loops
        waiting = family.above(savers) - savers
        held = _hold(group, waiting)
        # A program's own workers are for it to end.
        outermost = {pid for pid in listeners if family.parents[pid] not in listeners}
        processes.send(outermost - told, signal.SIGTERM)
        readers = frozenset(p for p in family.pids if processes.reads_a_pipeline(p, family.parents[p]))
        busy = savers | (readers - waiting)
        return cls(savers, held, family.pids - busy - family.below(busy) - family.above(busy))

    def is_over(self, pids: Pids) -> bool:
        """Whether nothing is left to wait for among these, the task's processes."""
        return pids <= self.held | self.bystanders | _Family(pids).below(self.bystanders)

    def unwind(self, pids: Pids) -> None:
        """Kill the held processes that have no child left. A saver, or `tee`, may be waiting for them."""
        family = _Family(pids)
        processes.send((self.held & family.pids) - family.above(family.pids), signal.SIGKILL)


def hold_parents(group: ProcessGroup) -> None:
    """Before a kill: a program that MPS cuts off, or that dies first, ends while its shell still runs."""
    family = _Family(group.pids())
    _hold(group, family.above(family.pids))


def _downstream(writers: Pids, pids: Pids) -> Pids:
    """Those that read what `writers` print, through any number of pipes."""
    pipes = {processes.pipe(pid, 1) for pid in writers} - {""}
    readers = frozenset(pid for pid in pids - writers if processes.pipe(pid, 0) in pipes)
    return readers | _downstream(readers, pids - writers) if readers else readers


def _hold(group: ProcessGroup, pids: Pids) -> Pids:
    # MPS cannot let go of a client that is stopped.
    held = frozenset(pid for pid in pids if not processes.has_gpu_open(pid))
    group.hold(held)
    return held
