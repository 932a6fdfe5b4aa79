"""The user's training command, run as if we were not there.

It has our process group, terminal, descriptors and signal settings. We only wait for it, pass on the signals
that did not reach it, and stop and end as it does.
"""

import contextlib
import ctypes
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from freeride_cli.local import forwarding
from freeride_cli.local.child import command_line, search_path, shell
from freeride_cli.local.terminal import Terminal
from freeride_cli.local.witness import Witness
from freeride_sidecar.host import processes

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_TURN_SECONDS = 0.1
_EXEC_SECONDS = 1.0
# For a sender that goes through a job's processes one by one to get to the witness.
_SETTLE_SECONDS = 0.1
# After Ctrl-C, dash waits for its program and then dies, even if that has saved and has a status of its own.
_ON_INTERRUPT = "trap 'set -- $?; [ $1 = 130 ] || exit $1; trap - INT; kill -INT $$' INT; "


class Trainer:
    """Starts the command. From then on this process takes every signal itself, and must have one thread."""

    def __init__(self, command: str, variables: Mapping[str, str]) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would discard the status
        # So that a trainer whose shell has died becomes our child, and its status ours to read.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        self._bystanders = {child.pid for child in processes.children(os.getpid())}
        self._witnesses = Witness(command), Witness(command, apart=True)
        self._terminal = Terminal()
        self._codes: dict[int, int] = {}
        self._stop: int | None = None
        self._stale_witness = False
        self._told_to_end = False
        started, starting = os.pipe()  # closed by the exec
        self._pid = os.fork()
        if self._pid == 0:
            try:
                signal.signal(signal.SIGCHLD, on_child)
                _become(command, variables, mask)
            finally:
                os._exit(127)
        os.close(starting)
        with open(started, "rb") as pipe:
            pipe.read()
        # The pipe closes before the exec is over, and until then /proc shows neither name nor environment.
        give_up_at = time.monotonic() + _EXEC_SECONDS
        while not processes.environment(self._pid) and time.monotonic() < give_up_at:
            if processes.describe(self._pid) is None:
                break
            time.sleep(0.001)
        self._is_shell = processes.is_shell(self._pid)

    def wait(self, each_turn: Callable[[], object]) -> int:
        """Its exit code, or minus the signal that killed it."""
        while self._tops():
            self._turn()
            each_turn()
        self._terminal.take_back()
        for witness in self._witnesses:
            witness.close()
        code = self._codes[self._pid]
        if not self._has_lost_its_shell:
            return code
        self._reap()
        own = [each for pid, each in self._codes.items() if pid not in self._bystanders and each != code]
        return max(own, key=abs, default=code)

    def was_interrupted(self, code: int) -> bool:
        """Whether somebody wanted the run to end, whatever status the trainer then chose."""
        return self._told_to_end or shell_status(code) - 128 in forwarding.ENDING

    @property
    def _has_lost_its_shell(self) -> bool:
        """A shell dies of a signal at once. What it was running is the trainer, which may be saving."""
        code = self._codes.get(self._pid, 0)
        return self._is_shell and code < 0 and code != -signal.SIGKILL

    def _tops(self) -> list[int]:
        """Those of our children that are the trainer now."""
        self._reap()
        if self._pid not in self._codes:
            self._codes.clear()
            is_shell = processes.is_shell(self._pid)  # it may be a script, or exec a program
            if processes.environment(self._pid):  # or it has just died, and shows nothing
                self._is_shell = is_shell
            return [self._pid]
        if not self._has_lost_its_shell:
            return []
        number = -self._codes[self._pid]
        children = [child.pid for child in processes.children(os.getpid()) if child.session == os.getsid(0)]
        return [
            pid
            for pid in children
            if pid not in self._bystanders
            and all(pid != witness.pid for witness in self._witnesses)
            # `&` and nohup shield a helper from the terminal. SIGTERM is ignored in order to save in peace.
            and (number == signal.SIGTERM or not processes.ignores(pid, number))
        ]

    def _turn(self) -> None:
        first = signal.sigtimedwait(_SIGNALS, _TURN_SECONDS)
        if first is not None and first.si_signo != signal.SIGCHLD:
            self._take_signals(first.si_signo)
        elif self._stale_witness and first is None:
            for witness in self._witnesses:
                witness.take()
        # What they have seen and we have not must not be held against a later signal.
        self._stale_witness = any(witness.has_seen_any for witness in self._witnesses)
        self._terminal.follow(self._pid)
        if self._stop is not None:
            self._stop_with(self._tops(), self._stop)
        elif (self._terminal.is_ours or self._terminal.is_lent) and _is_suspended(self._pid):
            self._stop_with([self._pid], signal.SIGTSTP)  # or the user would not get the prompt back

    def _take_signals(self, first: int) -> None:
        time.sleep(_SETTLE_SECONDS)
        numbers = [first]
        while more := signal.sigtimedwait(_SIGNALS - {signal.SIGCHLD}, 0):
            # Only real-time signals queue. `timeout` sends one to us, and the same to our group.
            if more.si_signo != first or first >= signal.SIGRTMIN:
                numbers.append(more.si_signo)
        self._told_to_end |= not _heeded().isdisjoint(numbers)
        to_group, to_all = (_with_cancelled(witness.take()) for witness in self._witnesses)
        for number in numbers:
            if number in (signal.SIGTTIN, signal.SIGTTOU) and self._terminal.is_lent:
                self._terminal.take_back()  # for a pager that reads our output
                os.killpg(0, signal.SIGCONT)
                continue
            if number in forwarding.JOB_CONTROL:
                self._stop = None if number == signal.SIGCONT else number
            if number not in to_group:
                self._forward(number, self._tops())
            elif number not in to_all:
                _forward_to_leavers(number, self._tops())

    def _forward(self, number: int, tops: list[int]) -> None:
        route = forwarding.route(tops, number)
        strays = {child.pid for child in processes.children(os.getpid())}.difference(tops)
        self._bystanders.update(route.spared, strays if tops == [self._pid] and route.shells else ())
        for pid in (*route.shells, *route.programs):
            with contextlib.suppress(OSError):  # it has ended, or runs as another user
                os.kill(pid, number)

    def _stop_with(self, tops: list[int], number: int) -> None:
        """Our own shell waits for us, so we stop once the trainer has. It may have a handler, and not."""

        def stopped() -> bool:
            return any(process.stopped for process in map(processes.describe, tops) if process)

        if not stopped() or signal.SIGCONT in signal.sigpending():
            return
        self._stop = None
        # Pending before the second look, so that a SIGCONT after that look cancels it.
        # With the terminal lent, Ctrl-Z has not reached the rest of our pipeline either.
        os.kill(0 if self._terminal.is_lent else os.getpid(), number)
        if stopped():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            signal.pthread_sigmask(signal.SIG_BLOCK, {number})
        else:
            signal.sigtimedwait({number}, 0)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])


def _with_cancelled(seen: set[int]) -> set[int]:
    """SIGCONT and a stop cancel each other while pending, so a witness shows only the later."""
    return seen | forwarding.JOB_CONTROL if seen & forwarding.JOB_CONTROL else seen


def _forward_to_leavers(number: int, tops: list[int]) -> None:
    """If we lead our group, theirs stands for it. Otherwise only what was sent to us was meant for them."""
    send = os.killpg if os.getpgrp() == os.getpid() or number in forwarding.JOB_CONTROL else os.kill
    for pid in forwarding.leavers(tops):
        with contextlib.suppress(OSError):
            send(pid, number)


def _is_suspended(child: int) -> bool:
    """By a signal, and not by a debugger."""
    try:
        return os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return False


def _become(command: str, variables: Mapping[str, str], mask: set[int | signal.Signals]) -> None:
    """Undo what Python did to this process as it started, and replace it with the command."""
    inherited = (os.fsdecode(entry).partition("=") for entry in processes.environment(os.getpid()))
    environment = {name: value for name, _, value in inherited if name} | {"PATH": search_path(), **variables}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # The shell runs a script that has no #! line, and has the usual words and status for what cannot run.
    if (words := command_line(command)) != shell(command):
        with contextlib.suppress(OSError):
            os.execvpe(words[0], words, environment)
    words = shell(_ON_INTERRUPT + command)
    os.execve(words[0], words, environment)


def told_to_end() -> int:
    """The number of such a signal, if one has come since the trainer ended, or 0."""
    received = signal.sigtimedwait(_heeded(), 0)
    if received:  # `timeout` sends one to us, and the same to our group
        time.sleep(_SETTLE_SECONDS)
        signal.sigtimedwait({received.si_signo}, 0)
    return received.si_signo if received else 0


def _heeded() -> set[signal.Signals]:
    return {number for number in forwarding.ENDING if signal.getsignal(number) is not signal.SIG_IGN}


def shell_status(code: int) -> int:
    return 128 - code if code < 0 else code


def end_as(code: int) -> NoReturn:
    """Exit as the trainer did. A shell's loop, for one, stops only if its command died of the Ctrl-C."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the trainer's
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    sys.exit(shell_status(code))  # a container's first process cannot die of its own signal
