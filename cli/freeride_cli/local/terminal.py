"""The controlling terminal, for a trainer that has left our process group."""

import contextlib
import os
import signal


class Terminal:
    """Only a job's leader has a say in it. Without us the trainer would be that, and could not leave the job.

    The caller blocks SIGTTOU.
    """

    def __init__(self) -> None:
        self._descriptor = -1
        self._borrower: int | None = None
        self._lends = True
        if os.getpgrp() == os.getpid():
            with contextlib.suppress(OSError):  # there is none
                self._descriptor = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)

    @property
    def is_ours(self) -> bool:
        return self._foreground() == os.getpgrp()

    @property
    def is_lent(self) -> bool:
        return self._foreground() == self._borrower

    def follow(self, pid: int) -> None:
        """Lend it to the group that `pid` has made for itself, as `timeout` does."""
        with contextlib.suppress(OSError):  # it has ended, or has a session of its own
            if self._lends and self.is_ours and os.getpgid(pid) == pid:
                os.tcsetpgrp(self._descriptor, pid)
                self._borrower = pid
                os.killpg(pid, signal.SIGCONT)  # it may have tried to read already

    def take_back(self) -> None:
        """For good."""
        self._lends = False
        if self.is_lent:
            with contextlib.suppress(OSError):
                os.tcsetpgrp(self._descriptor, os.getpgrp())

    def _foreground(self) -> int:
        try:
            return os.tcgetpgrp(self._descriptor)
        except OSError:
            return -1
