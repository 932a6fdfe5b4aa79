"""The only module that talks to NVIDIA's Multi-Process Service."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Self

from freeride_sidecar.model import DeviceError

PROGRAM = "nvidia-cuda-mps-control"
PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
SILENT = "its MPS control daemon does not answer"
_MULTIUSER = "multiuser-server"
_PIDS = re.compile(r"\s*[0-9]{1,9}(\s+[0-9]{1,9})*\s*")


def is_installed() -> bool:
    return shutil.which(PROGRAM) is not None


def serves_many_users() -> bool:
    """Whether one server takes clients of different UIDs. No driver's `-h` says, and 550 refuses the flag."""
    program = shutil.which(PROGRAM)
    return program is not None and _MULTIUSER.encode() in Path(program).read_bytes()


def side_task_environment(pipe_dir: Path, memory_bytes: int, thread_percent: int) -> dict[str, str]:
    """Quotas bind when a client connects. Set on the server, they would bind a trainer that joins next."""
    return {
        PIPE_VARIABLE: str(pipe_dir),
        "CUDA_MPS_CLIENT_PRIORITY": "1",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"0={memory_bytes >> 20}M",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(thread_percent),
    }


class MpsControl:
    """Asks one control daemon."""

    def __init__(self, pipe_dir: Path) -> None:
        self.pipe_dir = pipe_dir

    def control_of(self, gpu: str) -> Self:
        """On one machine a single daemon serves every GPU."""
        return self

    def alive(self) -> bool:
        return self.ask("get_server_list") is not None

    def faulted(self) -> bool:
        """After a fatal GPU fault a server takes no client until those that the fault reached have ended."""
        return any(self.ask(f"get_server_status {pid}") == "FAULT" for pid in self._pids("get_server_list"))

    def clients(self) -> dict[int, int]:
        """The pid of each client's server, by the client's pid. Raises DeviceError, as `faulted` does."""
        servers = self._pids("get_server_list")
        return {client: server for server in servers for client in self._pids(f"get_client_list {server}")}

    def release(self, pids: frozenset[int]) -> bool:
        """Takes away these clients' contexts: killing one with work in flight can hang the others.

        Raises DeviceError if the daemon does not answer.
        """
        answers = [
            self.ask(f"terminate_client {server} {client}")
            for client, server in self.clients().items()
            if client in pids
        ]
        return all(answer == "0" for answer in answers) or not pids & self.clients().keys()

    def ask(self, command: str, timeout_seconds: float = 5) -> str | None:
        """The daemon's answer, or None if it gives none."""
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(
                [PROGRAM],
                input=command + "\n",
                env={**os.environ, PIPE_VARIABLE: str(self.pipe_dir)},
                stderr=subprocess.PIPE,
                encoding="ascii",
                errors="replace",
                timeout=timeout_seconds,
            ).strip()
        return None

    def _pids(self, command: str) -> list[int]:
        if (answer := self.ask(command)) is None:
            raise DeviceError(SILENT)
        # A line of its own, or the numbers in a complaint would be taken for pids.
        return [int(word) for line in answer.splitlines() if _PIDS.fullmatch(line) for word in line.split()]


class MpsDaemon:
    """A private control daemon. It works in the GPU's default compute mode."""

    def __init__(self, pipe_dir: Path, log_dir: Path, multiuser: bool = False, gpu: str = "") -> None:
        """With a `gpu`'s UUID it serves that one alone."""
        self.control = MpsControl(pipe_dir)
        self._log_dir = log_dir
        self._multiuser = multiuser
        self._variables = {PIPE_VARIABLE: str(pipe_dir), "CUDA_MPS_LOG_DIRECTORY": str(log_dir)}
        self._variables |= {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        for directory in (self.control.pipe_dir, self._log_dir):
            directory.mkdir(parents=True, exist_ok=True)
        try:
            with (self._log_dir / "daemon.log").open("ab") as log:
                self._process = subprocess.Popen(
                    [PROGRAM, "-f", *([f"-{_MULTIUSER}"] if self._multiuser else [])],
                    env={**os.environ, **self._variables},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C must not reach it before its clients have ended
                )
        except OSError as error:
            raise DeviceError(f"cannot start {PROGRAM}: {error}") from error
        give_up_at = time.monotonic() + 15
        while not self.control.alive():
            if self._process.poll() is not None or time.monotonic() > give_up_at:
                self.kill()
                said = (self._log_dir / "daemon.log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise DeviceError(f"{PROGRAM} did not come up: {said or f'see its logs in {self._log_dir}'}")
            time.sleep(0.02)

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        """Ask it to quit. It does so once its clients have ended, and is never killed under them."""
        if self._process is not None and self.running:
            self.control.ask("quit", timeout_seconds=20)
            try:
                self._process.wait(10)
            except subprocess.TimeoutExpired:
                return
        self._process = None

    def kill(self) -> None:
        """Ends it and its server, and so fails every client."""
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
