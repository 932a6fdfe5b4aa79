"""This machine's devices, and the MPS daemon that goes with its GPUs."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from freeride import gate
from freeride_cli.errors import UserError
from freeride_sidecar.host import mps
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.host.cpu import CpuBackend, host_memory_bytes
from freeride_sidecar.host.nvidia import NvidiaBackend
from freeride_sidecar.model import DeviceError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Machine:
    """This machine's devices, with a private folder and any MPS daemon."""

    backend: Backend
    directory: Path  # private, and removed at the end
    mps_pipe_dir: Path | None = None
    mps_daemon: mps.MpsDaemon | None = None

    @property
    def has_gpus(self) -> bool:
        return self.backend.name == "nvidia"

    @property
    def headroom_bytes(self) -> int:
        return 2 << 30 if self.has_gpus else 256 << 20

    def visible_devices(self) -> set[str]:
        """Those that the user's own programs would see."""
        wanted = os.environ.get("CUDA_VISIBLE_DEVICES") if self.has_gpus else None
        entries = [entry.strip() for entry in (wanted or "").split(",") if entry.strip()]
        return {
            device.id
            for device in self.backend.devices()
            if wanted is None
            or any(str(device.index) == each or device.id.startswith(each) for each in entries)
        }

    def device_environment(self, device: str) -> dict[str, str]:
        """For a program that is to see one device only."""
        if self.has_gpus:
            return {"CUDA_VISIBLE_DEVICES": device}
        return {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}

    def quota_environment(self, memory_bytes: int, thread_percent: int = 100) -> dict[str, str]:
        if self.mps_pipe_dir is None:
            return {}
        return mps.side_task_environment(self.mps_pipe_dir, memory_bytes, thread_percent)

    def gate_environment(self) -> dict[str, str]:
        library = gate.library_path()
        if library is None or not self.has_gpus:
            return {}
        return {"LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()}


def _has_gpus() -> bool:
    try:
        NvidiaBackend(None)
    except DeviceError:
        return False
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


@contextlib.contextmanager
def open_machine(backend: str = "auto", cores: Sequence[int] | None = None) -> Iterator[Machine]:
    if sys.platform != "linux":
        raise UserError("the sidecar needs Linux; on Windows use WSL, and on a Mac a Linux virtual machine")
    with contextlib.ExitStack() as stack:
        # A socket's path has room for 107 bytes, which a long TMPDIR would use up.
        parent = None if len(tempfile.gettempdir()) < 50 else "/tmp"
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="freeride-", dir=parent)))
        try:
            if backend == "cpu" or (backend == "auto" and not _has_gpus()):
                # Few of the cores will train, so an equal part each would be far too little.
                machine = Machine(CpuBackend(cores, host_memory_bytes() // 2), directory)
            elif mps.is_installed():
                daemon = stack.enter_context(mps.MpsDaemon(directory / "mps", directory / "mps-log"))
                machine = Machine(NvidiaBackend(daemon.control), directory, daemon.control.pipe_dir, daemon)
            else:
                log.warning("%s is not installed, so only the sidecar enforces quotas", mps.PROGRAM)
                machine = Machine(NvidiaBackend(None), directory)
        except DeviceError as error:
            raise UserError(f"{error}; --backend cpu needs no GPU") from error
        yield machine
