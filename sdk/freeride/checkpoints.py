"""A side task's checkpoints: when to take one, and which one in a folder it may resume from."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from freeride import checkpoint_folders, ownership
from freeride.checkpoint_folders import Saved
from freeride.ownership import Owner
from freeride.pages import Start

log = logging.getLogger("freeride")

DIRECTORY_VARIABLE = ownership.DIRECTORY_VARIABLE
INTERVAL_VARIABLE = "FREERIDE_CHECKPOINT_INTERVAL"
HOW_TO_RESUME_CHANGED = (
    f"set spec.checkpoint.resumeChanged, --resume-changed or {ownership.RESUME_CHANGED_VARIABLE}=1"
)


class Checkpoints:
    """The checkpoints of one piece of work.

    In the task's own folder, `FREERIDE_CHECKPOINT_DIR`, they are kept apart from those of other work.
    Any other folder is the program's to manage: there, `load` gives the latest, whoever wrote it.
    """

    def __init__(self, directory: str | os.PathLike[str], interval_seconds: float = 300) -> None:
        self.directory = Path(directory)
        tasks_own = os.environ.get(DIRECTORY_VARIABLE)
        self.owner = Owner.of_process() if tasks_own and Path(tasks_own) == self.directory else None
        self.start = Start.NEW
        self._interval_seconds = interval_seconds
        self._tried_at = time.monotonic()
        self._latest: Saved | None = None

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

    def postpone(self) -> None:
        """Let another interval pass before one is due."""
        self._tried_at = time.monotonic()

    def save(self, write: Callable[[Path], object], steps: int) -> None:
        """Have `write` create the path that it is given. If it fails, the previous checkpoint stands."""
        try:
            saved = checkpoint_folders.write(
                self.directory, self.owner, steps, lambda at: write(at / "state")
            )
        finally:
            self.postpone()
        if self.owner and self._latest and self._latest.owner != self.owner:
            checkpoint_folders.remove_inherited(self._latest)
        self._latest = saved

    def load(self, read: Callable[[Path], object]) -> int:
        """Give `read` this work's latest checkpoint, and return its steps. Without one, return 0."""
        saved = self.find()
        return 0 if saved is None else self.resume(saved, read)

    def finish(self) -> None:
        """Say that the results are written, so that a later run of the same command starts afresh."""
        try:
            if self._latest is not None:
                self._latest.mark_finished(_uid() or "run")
        except OSError as error:
            log.warning("FreeRide: cannot mark the work in %s as finished (%s)", self.directory, error)

    def find(self) -> Saved | None:
        """The checkpoint to resume from. If there are only others, say why they will not do."""
        everyones = checkpoint_folders.read_all(self.directory, self.owner.key if self.owner else "")
        if self.owner is None:
            return everyones[-1] if everyones else None
        own = [saved for saved in everyones if saved.owner == self.owner]
        if not own:
            self.start, inherited = _inherited(self.owner, everyones)
            return inherited
        if not own[-1].is_finished() or _is_part_of_unfinished_task(own[-1], everyones):
            return own[-1]
        log.warning("FreeRide: starting afresh, since %s is of a run that finished", own[-1].path)
        self.start = Start.FINISHED
        for saved in everyones:
            beside = saved.owner is not None and self.owner.is_beside(saved.owner)
            if saved in own or (beside and saved.is_finished() and not saved.is_finished(_uid())):
                checkpoint_folders.remove(saved.path)
        return None

    def resume(self, saved: Saved, read: Callable[[Path], object]) -> int:
        """Load what `find` gave."""
        self.start, remark = Start.RESUMED, ""
        if self.owner and saved.owner is None:
            self.start = Start.RESUMED_UNOWNED
            remark = ", which does not say whose it is; remove it if it is another task's"
        elif self.owner and saved.owner and saved.owner != self.owner:
            self.start = Start.RESUMED_CHANGED
            remark = f", as asked, despite a change of {', '.join(self.owner.differences(saved.owner))}"
        log.warning("FreeRide: resuming after step %d from %s%s", saved.steps, saved.path, remark)
        with checkpoint_folders.in_use(saved.path):
            read(saved.path / "state")
        self._latest = saved
        return saved.steps


def _uid() -> str:
    uid = os.environ.get(ownership.UID_VARIABLE)
    return ownership.digest(uid) if uid else ""


def _is_part_of_unfinished_task(finished: Saved, everyones: Sequence[Saved]) -> bool:
    """A restarted shell runs its finished commands again, and they need not repeat their steps."""
    return finished.is_finished(_uid()) or any(
        finished.owner and saved.owner and finished.owner.is_beside(saved.owner) and not saved.is_finished()
        for saved in everyones
    )


def _inherited(owner: Owner, everyones: Sequence[Saved]) -> tuple[Start, Saved | None]:
    """For work that has no checkpoint of its own: one without an owner, or that of an earlier version."""
    if ownerless := [saved for saved in everyones if saved.owner is None and not saved.is_finished()]:
        return Start.RESUMED_UNOWNED, ownerless[-1]
    others = {
        saved.owner.key: (saved, saved.owner)
        for saved in everyones
        if saved.owner is not None and saved.owner.parts.get("loop") == owner.parts.get("loop")
    }.values()
    # The commands of one shell, such as the trials of a loop, are not versions of each other.
    earlier = [pair for pair in others if owner.is_started_like(pair[1]) or not owner.is_beside(pair[1])]
    if ownership.resumes_changed():
        alike = [saved for saved, other in earlier if owner.is_started_like(other)]
        if alike or len(earlier) == 1:
            return Start.RESUMED_CHANGED, alike[-1] if alike else earlier[0][0]
        remedy = "remove those that are not this task's, to resume from the one that is"
    else:
        remedy = f"to resume from it all the same, {HOW_TO_RESUME_CHANGED}"
    same_shell = "if it is this command's, start the command in the same way each time"
    for candidates, advice in ((earlier, remedy), (list(others), same_shell)):
        if unfinished := [(saved, other) for saved, other in candidates if not saved.is_finished()]:
            saved, other = unfinished[-1]
            cause = f"{saved.path} differs in its {', '.join(owner.differences(other))}"
            log.warning("FreeRide: starting afresh, since %s; %s", cause, advice)
            return Start.OTHER_WORK, None
    return Start.NEW, None
