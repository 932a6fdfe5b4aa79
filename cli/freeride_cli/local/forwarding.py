"""Where a signal for a command goes, when shells stand between us and its programs."""

import os
import signal
from collections.abc import Iterable
from dataclasses import dataclass, field

from freeride_sidecar.host import processes

ENDING = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT})
STOPPING = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
JOB_CONTROL = STOPPING | {signal.SIGCONT}


@dataclass
class Route:
    """The processes that a signal is for, shells first so that none starts its next command."""

    shells: list[int] = field(default_factory=list)
    programs: list[int] = field(default_factory=list)
    spared: list[int] = field(default_factory=list)


def route(tops: Iterable[int], number: int) -> Route:
    """A program's own workers are for it to tell. A shell with no trap would tell nobody, so we do."""
    found = Route()
    readers: set[int] = set()
    waiting = list(tops)
    while waiting:
        pid = waiting.pop()
        # Shells catch SIGINT with or without a trap, and then only wait.
        if processes.is_shell(pid) and (number == signal.SIGINT or not processes.traps(pid, number)):
            found.shells.append(pid)
            children = [child.pid for child in processes.children(pid)]
            readers.update(child for child in children if processes.reads_a_pipeline(child, pid))
            waiting += children
        else:
            found.programs.append(pid)
    listeners = [pid for pid in found.programs if processes.handles(pid, number)]
    if not listeners or number in JOB_CONTROL:
        return found
    if number not in ENDING:  # a warning, like Slurm's SIGUSR1: it would kill those that do not expect it
        return Route(programs=listeners)
    # In `train | tee log`, tee ends by itself, and until then the trainer may have more to say.
    spared = [pid for pid in found.programs if pid in readers and pid not in listeners]
    return Route(found.shells, [pid for pid in found.programs if pid not in spared], spared)


def leavers(tops: Iterable[int]) -> list[int]:
    """The programs that have made their own process group, less those that a shell runs with `setsid`."""
    found = []
    for process in filter(None, map(processes.describe, tops)):
        if process.group == process.pid:
            found.append(process.pid)
        elif processes.is_shell(process.pid):
            found += leavers(
                each.pid for each in processes.children(process.pid) if each.session == os.getsid(0)
            )
    return found
