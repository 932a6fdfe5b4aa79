"""The process in which `freeride run` harvests: apart from the trainer's, so that it can fail alone."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from freeride_cli.errors import UserError
from freeride_cli.local import forwarding

log = logging.getLogger(__name__)


class Foreground:
    """What the background process knows of the command that the user started."""

    def __init__(self, pid: int, connection: Connection) -> None:
        self.pid = pid
        self.trainer_ended = threading.Event()
        self.trainer_status = 0
        self.interrupted = threading.Event()  # the user wants the run to end
        self._connection = connection

    def start_trainer(self, variables: Mapping[str, str]) -> None:
        try:
            self._connection.send(dict(variables))
        except OSError:  # the command was interrupted while we got ready
            raise SystemExit from None
        threading.Thread(target=self._listen, name="foreground", daemon=True).start()

    def _listen(self) -> None:
        try:
            self.trainer_status, interrupted = self._connection.recv()
        except (EOFError, OSError):  # the command was killed, and the warden takes over
            os._exit(1)
        if interrupted:
            self.interrupted.set()
        self.trainer_ended.set()
        self._connection.poll(None)  # until it says so, or is killed
        self.interrupted.set()


class Background:
    """Runs `harvest` in a session of its own, which no terminal's signal reaches."""

    def __init__(self, harvest: Callable[[Foreground], None]) -> None:
        _reserve_standard_descriptors()
        self._connection, theirs = Pipe()
        self._gone = False
        foreground = Foreground(os.getpid(), theirs)
        # Forked twice, so that all that descends from this process is the trainer's.
        if middle := os.fork():
            theirs.close()
            with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored
                os.waitpid(middle, 0)
            return
        try:
            self._connection.close()
            os.setsid()
            if os.fork() == 0:
                _serve(harvest, foreground, theirs)
        finally:
            os._exit(0)

    def trainer_variables(self) -> dict[str, str]:
        """Waits until harvesting is ready. Raises UserError if it cannot be done as asked."""
        try:
            answer: dict[str, str] | UserError = self._connection.recv()
        except (EOFError, OSError):
            return {}
        if isinstance(answer, UserError):
            raise answer
        return answer

    def notice_loss(self) -> None:
        if not self._gone and self._connection.poll():
            self._gone = True
            # From a thread, with our blocked signals, because nobody may be reading.
            self._notice = threading.Thread(target=_say_lost, daemon=True)
            self._notice.start()

    def finish(self, trainer_status: int, told_to_end: Callable[[], int], *, runs_on: bool) -> int:
        """Wait for side tasks and the report. Returns the signal that cut short their running on, or 0.

        If we are told to end while they checkpoint, they go on without us.
        """
        number = 0
        with contextlib.suppress(OSError):
            self._connection.send((trainer_status, not runs_on))
            if runs_on and (number := self._wait(told_to_end)):
                self._connection.send(None)
            self._wait(told_to_end)
        if self._gone:
            self._notice.join(1)
        return number

    def _wait(self, told_to_end: Callable[[], int]) -> int:
        while not self._connection.poll(0.05):
            if number := told_to_end():
                return number
        return 0


def _say_lost() -> None:
    with contextlib.suppress(OSError):
        os.write(2, b"freeride: harvesting has stopped, and there will be no report; training goes on\n")


def _reserve_standard_descriptors() -> None:
    """One that the user has closed must not become a socket of ours. The trainer finds it closed again."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _serve(harvest: Callable[[Foreground], None], foreground: Foreground, connection: Connection) -> NoReturn:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (0, 1, 2):
            os.set_inheritable(descriptor, True)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # Slurm and systemd signal every process of a job. A handler, unlike SIG_IGN, is not inherited.
        for number in (*forwarding.ENDING, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        harvest(foreground)
    except UserError as error:
        connection.send(error)
    except OSError as error:  # a limit or a full disk, and no fault in the code
        log.error("harvesting has failed: %s", error)
    except Exception:
        log.exception("harvesting has failed")
    finally:
        os._exit(0)
