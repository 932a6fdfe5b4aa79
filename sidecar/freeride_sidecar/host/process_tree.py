"""A process and its descendants, suspended by signals: for where there is no access to cgroups."""

import contextlib
import os
import signal
import threading

from freeride_sidecar.host import processes

ROOT_VARIABLE = "FREERIDE_TREE_ROOT"
_MOST_LOOKS = 100


class ProcessTree:
    """Started as a session of its own, a tree also keeps the descendants that lose their parent.

    With the root's pid in `ROOT_VARIABLE`, it even keeps those that leave the session, as a daemon does.
    """

    def __init__(self, pid: int, started_ticks: int | None = None) -> None:
        root = processes.describe(pid)
        self._root = pid
        self._started_ticks = started_ticks or (root.started_ticks if root else 0)
        self._reused = root is not None and root.started_ticks != self._started_ticks
        self._members = frozenset([pid] if root and not self._reused else [])
        self._mark = f"{ROOT_VARIABLE}={pid}".encode()
        self._strangers: set[int] = set()
        self._held: frozenset[int] = frozenset()
        self._lock = threading.Lock()

    @property
    def address(self) -> str:
        return f"tree:{self._root}:{self._started_ticks}"

    def pids(self) -> frozenset[int]:
        if self._reused:
            return frozenset()
        with self._lock:
            # A program that forks and exits may have moved on between the listing and our look.
            for _ in range(_MOST_LOOKS):
                if not self._look() or self._members:
                    break
            return self._members

    def freeze(self) -> None:
        self._send(signal.SIGSTOP)

    def thaw(self) -> None:
        if self._held:
            processes.send(self.pids() - self._held, signal.SIGCONT)
        else:
            self._send(signal.SIGCONT)

    def hold(self, pids: frozenset[int]) -> None:
        self._held |= pids
        processes.send(pids, signal.SIGSTOP)

    def is_frozen(self) -> bool:
        return all(process.stopped for process in map(processes.describe, self._members) if process)

    def kill(self) -> None:
        self.pids()
        self._send(signal.SIGKILL)

    def _look(self) -> bool:
        """Sort the processes that are new. Returns whether any had ended by then."""
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._strangers &= present
        listed = present - self._strangers
        unsorted = {p.pid: p for p in map(processes.describe, listed) if p}
        members = set(self._members & unsorted.keys())
        young = (p.pid for p in unsorted.values() if p.started_ticks >= self._started_ticks)
        environments = {pid: processes.environment(pid) for pid in young if pid not in members}
        members.update(pid for pid, variables in environments.items() if self._mark in variables)
        while joining := {
            process.pid
            for process in unsorted.values()
            if process.pid not in members and (process.parent in members or process.session == self._root)
        }:
            members |= joining
        # In the middle of an exec a process shows no environment, so it gets another look.
        self._strangers |= {pid for pid in listed - members if environments.get(pid) != []}
        self._members = frozenset(members)
        return len(unsorted) < len(listed)

    def _send(self, number: signal.Signals) -> None:
        members = self._members
        if members:
            with contextlib.suppress(OSError):
                os.killpg(self._root, number)  # reaches children too young to have been listed
        processes.send(members, number)
