"""How the warden learns that the sidecar has died or hangs, and whether another warden runs."""

import contextlib
import fcntl
import io
import os
import select
from pathlib import Path


class Heartbeat:
    """A file that the sidecar touches, and a named pipe that it holds open, which shows its death at once.

    A process either beats or listens. If the pipe cannot be made, the file alone has to do.
    """

    def __init__(self, directory: Path) -> None:
        self._file, self._pipe = directory / "heartbeat", directory / "lifeline"
        self._end: io.FileIO | None = None

    def __del__(self) -> None:
        if self._end is not None:
            self._end.close()

    def beat(self) -> None:
        self._end = self._end or self._open(os.O_RDWR)
        with contextlib.suppress(OSError):
            self._file.touch()

    def last_beat(self) -> int | None:
        """A value that changes with each beat."""
        with contextlib.suppress(OSError):
            return self._file.stat().st_mtime_ns
        return None

    def listen(self) -> None:
        """Goes on duty as a warden."""
        self._end = self._open(os.O_RDONLY)
        self._duty = os.open(self._file.with_name("wardens"), os.O_RDWR | os.O_CREAT | os.O_CLOEXEC)
        fcntl.flock(self._duty, fcntl.LOCK_SH)

    def hand_over(self) -> bool:
        """Goes off duty, and says whether another warden is on."""
        try:
            fcntl.flock(self._duty, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(self._duty)
        return False

    def await_death(self, seconds: float) -> bool:
        """Whether a sidecar has died, since `listen` or the previous death."""
        self._end = self._end or self._open(os.O_RDONLY)
        poll = select.poll()
        if self._end is not None:
            poll.register(self._end, 0)
        if not poll.poll(seconds * 1000) or self._end is None:
            return False
        # Opened anew, it shows no hang-up until another sidecar has come and gone.
        self._end.close()
        self._end = self._open(os.O_RDONLY)
        return True

    def _open(self, access: int) -> io.FileIO | None:
        with contextlib.suppress(OSError):
            os.mkfifo(self._pipe, 0o600)
        with contextlib.suppress(OSError):
            return io.FileIO(os.open(self._pipe, access | os.O_NONBLOCK))
        return None
