"""A named pipe that the sidecar holds open, so that the kernel tells the warden at once when it dies."""

import contextlib
import io
import os
import select
from pathlib import Path


class Lifeline:
    """A process either holds it or watches it. If it cannot be made, the heartbeat alone has to do."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._end: io.FileIO | None = None

    def __del__(self) -> None:
        if self._end is not None:
            self._end.close()

    def hold(self) -> None:
        self._end = self._end or self._open(os.O_RDWR)

    def watch(self) -> None:
        self._end = self._end or self._open(os.O_RDONLY)

    def await_break(self, seconds: float) -> bool:
        """Whether its last holder has gone, since `watch` or the previous break."""
        self.watch()
        poll = select.poll()
        if self._end is not None:
            poll.register(self._end, 0)
        if not poll.poll(seconds * 1000) or self._end is None:
            return False
        # Opened anew, it shows no hang-up until another holder has come and gone.
        self._end.close()
        self._end = self._open(os.O_RDONLY)
        return True

    def _open(self, access: int) -> io.FileIO | None:
        with contextlib.suppress(OSError):
            os.mkfifo(self._path, 0o600)
        try:
            return io.FileIO(os.open(self._path, access | os.O_NONBLOCK))
        except OSError:
            return None
