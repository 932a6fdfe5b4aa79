"""Tells a signal that was sent to us alone from one that the trainer has had too."""

import contextlib
import os
import signal
from typing import Any

from freeride_sidecar.host import processes


class Witness:
    """An idle process beside the trainer, in which signals stay pending.

    The kernel does not say whom else a signal was for. But whatever reaches the trainer directly (a terminal,
    a signal to the group, Slurm's or systemd's to every process) reaches the witness too. Its command line
    quotes the trainer's and it has our environment, so that holds for senders that go by those as well.
    One that stands `apart`, in a process group of its own, sees all of that but the signals to our group.
    """

    def __init__(self, command: str, *, apart: bool = False) -> None:
        self._group: dict[str, Any] = {"setpgroup": 0} if apart else {}
        self._arguments = ["sh", "-c", "read _", "signal witness for", command]
        self._input, self._lifeline = os.pipe()  # it ends when we do
        self.pid = self._start()

    @property
    def has_seen_any(self) -> bool:
        return bool(processes.pending_signals(self.pid))

    def take(self) -> set[int]:
        """The signals since the last call. Only a new process has none pending."""
        old = self.pid
        with contextlib.suppress(OSError):  # out of processes: the old one has to do
            self.pid = self._start()
        seen = processes.pending_signals(old)
        if old != self.pid:
            _end(old)
        return seen

    def close(self) -> None:
        _end(self.pid)

    def _start(self) -> int:
        return os.posix_spawn(
            "/bin/sh",
            self._arguments,
            {**os.environ, "TMOUT": ""},  # bash's limit on a `read`
            file_actions=[(os.POSIX_SPAWN_DUP2, self._input, 0)],
            setsigmask=signal.valid_signals(),
            **self._group,
        )


def _end(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):  # somebody has killed it, and it has been reaped
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
