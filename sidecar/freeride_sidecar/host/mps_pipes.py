"""The folder through which a node's sidecar, warden and MPS pod share its MPS daemons.

    NAME/           a daemon's pipe directory, which only its clients mount
    NAME.wanted     by the sidecar: the MPS pod is to run this daemon
    NAME.problem    by the MPS pod: why it could not
    supervisor      locked by the MPS pod while it takes requests

NAME is a GPU's UUID, or begins with `trainer-` for the daemon of one `Shared` trainer. On one machine, and
under an MPS pod of release 0.1.0, the folder is itself the pipe directory of the only daemon.
"""

import fcntl
import io
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

from freeride_sidecar.host.mps import MpsControl

TRAINER_PREFIX = "trainer-"


class MpsPipes:
    """Reads and writes that folder: the daemons that are wanted, their pipes and their problems."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def wanted(self) -> set[str]:
        return {path.stem for path in self.root.glob("*.wanted")}

    def want(self, name: str) -> None:
        (self.root / name).mkdir(exist_ok=True)
        (self.root / f"{name}.wanted").touch()

    def unwant(self, name: str) -> None:
        (self.root / f"{name}.wanted").unlink(missing_ok=True)

    def listens(self, name: str) -> bool:
        return (self.root / name / "control").exists()

    def problem(self, name: str) -> str:
        with suppress(OSError):
            return (self.root / f"{name}.problem").read_text()
        return ""

    def set_problem(self, name: str, problem: str) -> None:
        path = self.root / f"{name}.problem"
        if problem:
            path.write_text(problem)
        else:
            path.unlink(missing_ok=True)

    def supervise(self) -> io.FileIO:
        """The folder counts as supervised until the result is closed."""
        lock = io.FileIO(self.root / "supervisor", "a")
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    @property
    def supervised(self) -> bool:
        try:
            with (self.root / "supervisor").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def release(self, pids: frozenset[int]) -> bool:
        """Takes away the contexts of one task's processes. A hung daemon that is not theirs costs no time."""
        folders = [path.parent for pattern in ("control", "*/control") for path in self.root.glob(pattern)]
        pool = ThreadPoolExecutor(len(folders) + 1, "mps")
        asked = {pool.submit(control.clients): control for control in map(MpsControl, folders)}
        pool.shutdown(wait=False)
        for answer in as_completed(asked):
            if not answer.exception() and pids & answer.result().keys():
                return asked[answer].release(pids)
        for answer in asked:
            answer.result()  # a silent daemon may be theirs
        return True
