"""Atomic checkpoints of a side task.

Each is a folder `checkpoint-<serial>` that holds `state`, the file or folder that the task wrote, and
`meta.json`. It gets that name only once all of it is on disk, so one that was cut short is never read.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path

FORMAT = 1
DIRECTORY_VARIABLE = "FREERIDE_CHECKPOINT_DIR"
INTERVAL_VARIABLE = "FREERIDE_CHECKPOINT_INTERVAL"


class Checkpoints:
    def __init__(self, directory: str | os.PathLike[str], interval_seconds: float = 300) -> None:
        self.directory = Path(directory)
        self._interval_seconds = interval_seconds
        self._tried_at = time.monotonic()

    @classmethod
    def from_environment(cls) -> "Checkpoints | None":
        """The checkpoints that the SideTask's `spec.checkpoint` asks for, if it does."""
        directory = os.environ.get(DIRECTORY_VARIABLE)
        if not directory:
            return None
        interval = os.environ.get(INTERVAL_VARIABLE)
        try:
            return cls(directory, float(interval)) if interval else cls(directory)
        except ValueError:
            raise ValueError(f"{INTERVAL_VARIABLE} is {interval!r}; give a number of seconds") from None

    def due(self) -> bool:
        return time.monotonic() - self._tried_at >= self._interval_seconds

    def save(self, write: Callable[[Path], object], steps: int) -> None:
        """Have `write` create the path that it is given. If it fails, the previous checkpoint stands."""
        self.directory.mkdir(parents=True, exist_ok=True)
        for abandoned in self.directory.glob(".partial-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        older = self._serials()
        partial = self.directory / f".partial-{os.urandom(4).hex()}"
        try:
            partial.mkdir()
            write(partial / "state")
            (partial / "meta.json").write_text(json.dumps({"format": FORMAT, "steps": steps}))
            for path in [*partial.rglob("*"), partial]:
                _flush(path)
            partial.rename(self._path(max(older, default=0) + 1))
            _flush(self.directory)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            self._tried_at = time.monotonic()
        for serial in older:
            shutil.rmtree(self._path(serial), ignore_errors=True)

    def load(self, read: Callable[[Path], object]) -> int:
        """Give `read` the latest checkpoint, and return its steps. Without one, return 0."""
        serials = self._serials()
        if not serials:
            return 0
        latest = self._path(max(serials))
        try:
            meta = json.loads((latest / "meta.json").read_text())
            version, steps = int(meta["format"]), int(meta["steps"])
        except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
            raise ValueError(f"{latest} is damaged ({error!r}); remove it to start afresh") from error
        if version > FORMAT:
            raise ValueError(f"{latest} has format {version}; upgrade the FreeRide SDK to read it")
        read(latest / "state")
        return steps

    def _serials(self) -> list[int]:
        matches = (re.fullmatch(r"checkpoint-(\d{8,})", path.name) for path in self.directory.glob("*"))
        return [int(match[1]) for match in matches if match]

    def _path(self, serial: int) -> Path:
        return self.directory / f"checkpoint-{serial:08d}"


def _flush(path: Path) -> None:
    if not path.is_symlink():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
