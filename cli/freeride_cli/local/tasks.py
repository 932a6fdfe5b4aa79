"""The side tasks of a local run, as its options and manifests describe them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from freeride_api.indexes import FailureLimits
from freeride_api.states import SuspendMode
from freeride_cli.local.child import command_line

_NO_RETRY = FailureLimits(backoff_limit=0)


@dataclass(frozen=True)
class SideSettings:
    """What the options say of every side task, unless its manifest says otherwise."""

    memory_bytes: int | None = None
    thread_percent: int = 100
    suspend_mode: SuspendMode = SuspendMode.POD
    checkpoint_dir: Path | None = None
    grace_seconds: float = 20
    interval_seconds: float | None = None
    resume_changed: bool = False
    parks: bool = True
    priority: int = 0
    pause_timeout_seconds: float = 0.5

    @property
    def grace_ns(self) -> int:
        return int(self.grace_seconds * 1e9)


@dataclass(frozen=True)
class Launch:
    """How to start one index of a task."""

    words: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    working_dir: Path | None = None
    folders: Sequence[Path] = ()  # to make first


@dataclass(frozen=True)
class LocalTask:
    """One `--side` command, or one SideTask of a `--side-file`."""

    name: str
    command: str
    launch: Callable[[int], Launch]
    settings: SideSettings
    limits: FailureLimits = _NO_RETRY
    parallelism: int = 1
    log_dir: Path | None = None  # without one, its output is the command's
    digest: str = ""  # of its manifest, if it has one
    notes: Sequence[str] = ()  # where it differs from a pod

    @classmethod
    def of_command(cls, number: int, command: str, settings: SideSettings) -> "LocalTask":
        return cls(f"side-{number}", command, lambda _: Launch(command_line(command)), settings)

    @property
    def most_at_a_time(self) -> int:
        return min(self.parallelism, self.limits.completions)

    @property
    def checkpoint_dir(self) -> Path | None:
        return self.settings.checkpoint_dir and self.settings.checkpoint_dir / self.name

    def name_of(self, index: int) -> str:
        return self.name if self.limits.completions == 1 else f"{self.name}[{index}]"

    def checkpoint_dir_of(self, index: int) -> Path | None:
        return self.checkpoint_dir and (
            self.checkpoint_dir / str(index) if self.digest else self.checkpoint_dir
        )

    def log_of(self, index: int) -> Path | None:
        return self.log_dir and self.log_dir / f"{index}.log"
