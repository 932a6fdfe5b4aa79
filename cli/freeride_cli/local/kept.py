"""Says what is left of the work of a side task that did not finish."""

from pathlib import Path

from freeride import progress
from freeride.errors import CannotResumeError
from freeride_api.states import Interface
from freeride_sidecar.harvest.report import out_of_time
from freeride_sidecar.model import TaskSnapshot


def describe(task: TaskSnapshot, folder: Path | None, grace_ns: int) -> str:
    """`folder` is the one for its checkpoints."""
    if folder is not None and task.checkpointed_steps and (path := _file_at_risk(folder)):
        return (
            f"{task.checkpointed_steps} of {task.steps} steps are in {folder}, but are lost if "
            f"the next run empties {path} again: append to it, as >> does, or use freeride.output."
        )
    return _steps(task, folder, grace_ns)


def _file_at_risk(folder: Path) -> str:
    try:
        return progress.file_at_risk(folder)
    except (OSError, CannotResumeError):  # the next start says what is wrong with it
        return ""


def _steps(task: TaskSnapshot, folder: Path | None, grace_ns: int) -> str:
    late = f"{task.message}; raise --checkpoint-grace" if task.message == out_of_time(grace_ns) else ""
    if task.interface is not Interface.ITERATIVE:
        cause = late or "it had not begun a loop of freeride.steps or freeride.run"
        return f"Only what it had saved by itself is kept: {cause}."
    steps, saved = task.steps, task.checkpointed_steps
    if saved and saved >= steps and folder is not None:
        return f"All {saved} steps are kept, in {folder}."
    if folder is None:
        cause = "there is no --checkpoint-dir"
    elif task.eviction is None:
        cause = "it failed before its next checkpoint"
    elif late:
        cause = late
    elif 0 < task.total_steps <= steps:
        cause = "it had done its last step, but not yet exited, so its results may be incomplete"
    elif not steps:
        cause = "it had not finished a step"
    else:
        cause = task.message or "it had no time to save, or it gives freeride.steps no save and load"
    if saved and folder is not None:
        return f"{steps - saved} steps are lost, and {saved} are kept in {folder}: {cause}."
    return f"All {steps} steps are lost: {cause}." if steps else f"Nothing is kept: {cause}."
