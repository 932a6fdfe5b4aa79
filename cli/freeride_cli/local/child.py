"""A command in a session of its own, with everything that it starts."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.host.process_tree import ROOT_VARIABLE, ProcessTree
from freeride_sidecar.model import ProcessGroup

# Words and quotes, with nothing to expand, redirect or run next.
_PLAIN_WORDS = re.compile(r"""(?:[\w \t@%+=:,./-]|'[^']*'|"[^"$`\\]*")*""")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")


def shell(command: str) -> list[str]:
    return ["/bin/sh", "-c", command]


def search_path() -> str:
    """Our own scripts' folder comes last, so that torchrun is found without activating the venv."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def command_line(command: str) -> list[str]:
    """The program and arguments that `command` means. A shell stands in between only where it has work."""
    if _PLAIN_WORDS.fullmatch(command):
        words = shlex.split(command)
        variables = list(itertools.takewhile(_ASSIGNMENT.match, words))
        program = next(iter(words[len(variables) :]), "")
        if shutil.which(program, path=search_path()) and not (variables and "=" in program):
            return ["/usr/bin/env", *words] if variables else words
    return shell(command)


def held(command: Sequence[str]) -> list[str]:
    """`command`, made to wait for `Child.release`: nothing of it may run before it can be frozen."""
    return ["/bin/sh", "-c", f'read _ && export {ROOT_VARIABLE}=$$ && exec "$@" </dev/null', "sh", *command]


class Child:
    """A started command, and the group of processes that it has become."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        waits: bool = False,
        output: IO[bytes] | None = None,
        working_dir: Path | None = None,
    ) -> None:
        """A command that `waits` reads a line from its input before it starts its work."""
        self.process = subprocess.Popen(
            command,
            env={**os.environ, "PATH": search_path(), **environment},
            cwd=working_dir,
            stdin=subprocess.PIPE if waits else None,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self.group: ProcessGroup = ProcessTree(self.process.pid)

    def move_to_cgroup(self) -> None:
        """Where allowed: unlike SIGSTOP, the freezer cannot be seen or escaped."""
        with contextlib.suppress(OSError):
            self.group = Cgroup.around(self.process.pid, f"freeride-{self.process.pid}")

    def give_way(self) -> None:
        """Lowers its session's share of a core, so that a trainer that wakes there takes it back at once.

        Linux shares a core equally between sessions, and the idle class counts only within one.
        """
        self._set_niceness(19)

    def stop_giving_way(self) -> None:
        self._set_niceness(0)

    def _set_niceness(self, niceness: int) -> None:
        for _ in range(10):
            try:
                Path(f"/proc/{self.process.pid}/autogroup").write_text(str(niceness))
            except BlockingIOError:  # a machine's users may do it ten times a second
                time.sleep(0.11)
            except OSError:
                return
            else:
                return

    def release(self) -> None:
        if self.process.stdin is not None:
            with contextlib.suppress(OSError), self.process.stdin as line:
                line.write(b"\n")

    @property
    def status(self) -> int | None:
        """As a shell would give it, or None while the command runs."""
        code = self.process.poll()
        return 128 - code if code is not None and code < 0 else code

    def send(self, number: signal.Signals) -> None:
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def clean_up(self) -> None:
        """Once its processes have ended."""
        if self.process.stdin is not None:
            with contextlib.suppress(OSError):
                self.process.stdin.close()
        self.process.poll()
        if isinstance(self.group, Cgroup):
            self.group.remove()
