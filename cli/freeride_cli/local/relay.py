"""Keeps side tasks' output, and ours, from filling what the trainer writes to, or breaking its lines."""

import contextlib
import fcntl
import logging
import os
import select
import stat
import termios
import threading
import time
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

_MOST_HELD_BYTES = 64 << 20
# A terminal does not tell how much of its output is unread.
_TERMINAL_BYTES_A_SECOND = 2048
# At the end somebody is waiting for the prompt. The last lines are those that say why a task failed.
_TERMINAL_CLOSING_SECONDS = 2
_TERMINAL_LAST_BYTES = 4096
_LAST_LINE_BYTES = 4096


class _Relay:
    """Stands in for descriptors that lead to one reader, and passes on a little whenever that has caught up.

    The rest is held in memory. When that is full, the writers wait.
    """

    def __init__(self, descriptors: Sequence[int]) -> None:
        self._descriptors = descriptors
        self._target = os.dup(descriptors[0])
        self._source, sink = os.pipe()
        os.set_blocking(self._source, False)
        for descriptor in descriptors:
            os.dup2(sink, descriptor, os.get_inheritable(descriptor))
        os.close(sink)
        self._held = bytearray()
        self._closing = False
        self._is_terminal = os.isatty(self._target)
        self._is_pipe = stat.S_ISFIFO(os.fstat(self._target).st_mode)
        self._next_at = 0.0
        self._thread = threading.Thread(target=self._run, name="relay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Pass on all that is left, however long a pipe's reader takes. A slow terminal gets only its end."""
        self._closing = True
        self._thread.join()
        for descriptor in self._descriptors:
            os.dup2(self._target, descriptor, os.get_inheritable(descriptor))
        self._take()
        skip_at = time.monotonic() + _TERMINAL_CLOSING_SECONDS
        while self._held and not (self._is_terminal and time.monotonic() > skip_at):
            self._give()
        if (excess := len(self._held) - _TERMINAL_LAST_BYTES) > 0:
            skipped = self._held.find(b"\n", excess, -1) + 1 or excess
            notice = f"freeride: skipped {skipped} bytes of side tasks' output; a file or pipe gets it all\n"
            self._held[:skipped] = notice.encode()
        while self._held:
            self._give()

    def _run(self) -> None:
        pause = 0.1
        while not self._closing:
            room = len(self._held) < _MOST_HELD_BYTES
            if select.select([self._source] if room else [], [], [], pause if self._held else 0.1)[0]:
                self._take()
            if self._held and self._has_caught_up():
                self._give()
                pause = 0.0002
            else:
                pause = min(pause * 2, 0.1)

    def _take(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._held += os.read(self._source, 1 << 20)

    def _has_caught_up(self) -> bool:
        if self._is_terminal:
            return time.monotonic() >= self._next_at and bool(select.select([], [self._target], [], 0)[1])
        request = termios.FIONREAD if self._is_pipe else termios.TIOCOUTQ
        try:
            return not any(fcntl.ioctl(self._target, request, bytes(4))) or self._is_broken()
        except OSError:  # a kind of socket that does not tell
            return True

    def _is_broken(self) -> bool:
        poll = select.poll()
        poll.register(self._target, 0)
        return bool(poll.poll(0))

    def _give(self) -> None:
        # Whole lines in one atomic write, so that none of the trainer's is cut in two.
        piece = self._held[: _TERMINAL_BYTES_A_SECOND // 2 if self._is_terminal else select.PIPE_BUF]
        try:
            written = self._write(bytes(piece[: piece.rfind(b"\n") + 1] or piece))
        except BlockingIOError:
            select.select([], [self._target], [], 0.1)
        except OSError:  # the reader has gone
            self._held.clear()
        else:
            del self._held[:written]
            self._next_at = time.monotonic() + written / _TERMINAL_BYTES_A_SECOND

    def _write(self, piece: bytes) -> int:
        return os.write(self._target, piece)


class _Notices(_Relay):
    """Relays our own lines, so that none lands in a line that the trainer has begun. A pipe cannot tell."""

    def __init__(self, descriptor: int) -> None:
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._has_cursor = os.isatty(descriptor) and os.environ.get("TERM", "dumb") != "dumb"
        super().__init__([descriptor])

    def _has_caught_up(self) -> bool:
        if not self._is_file:
            return super()._has_caught_up()
        begun = self._begun_line()
        return not begun or b"\r" in begun  # a progress bar, which is written whole each time

    def _write(self, piece: bytes) -> int:
        if self._has_cursor and piece.endswith(b"\n"):
            size = os.get_terminal_size(self._target)
            text = b"".join(_above_the_cursor(line, size) for line in piece.splitlines(keepends=True))
        else:
            text = b"\n" + piece if self._is_file and self._begun_line() else piece
        os.write(self._target, text)
        return len(piece)

    def _begun_line(self) -> bytes:
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{self._target}", "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LAST_LINE_BYTES, 0))
            return file.read().rpartition(b"\n")[2]
        return b""


def _above_the_cursor(line: bytes, size: os.terminal_size) -> bytes:
    """Opens rows for `line` above the cursor's, which moves down whole, and puts the cursor back in it."""
    rows = max(-(-cell_len(line.decode(errors="replace").rstrip("\n")) // (size.columns or 80)), 1)
    if rows >= (size.lines or 24):
        return line
    return b"\x1bD" * rows + b"\x1b[%dA\x1b7\x1b[%dL\r\x1b[m%b\x1b8\x1b[%dB" % (rows, rows, line, rows)


@contextlib.contextmanager
def relayed_output() -> Iterator[None]:
    """Applies to this process's log and its standard output and error, and so to those of its children."""
    readers: dict[tuple[int, int], list[int]] = {}
    for descriptor in (1, 2):
        found = os.fstat(descriptor)
        if stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode) or os.isatty(descriptor):
            readers.setdefault((found.st_dev, found.st_ino), []).append(descriptor)
    if os.isatty(1):  # Python would hold its lines back from a pipe
        os.environ.setdefault("PYTHONUNBUFFERED", "1")
    # Our own messages have a queue to themselves, or a talkative task would hold them back.
    ours = os.dup(2)
    relays = [*map(_Relay, readers.values()), _Notices(ours)]
    stream = open(ours, "w", errors="backslashreplace")  # noqa: SIM115 (it lasts as long as the process)
    logging.basicConfig(level=logging.INFO, format="freeride: %(message)s", stream=stream)
    try:
        yield
    finally:
        # Side by side, because one reader may be waiting for the other's output.
        closers = [threading.Thread(target=relay.close) for relay in relays]
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join()
