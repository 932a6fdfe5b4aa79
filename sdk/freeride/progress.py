"""One loop of a side task: it waits for each step's turn, counts steps, and checkpoints between them."""

import ast
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from freeride import checkpoint_folders, opened_files, own_code, ownership, progress_lines, random_state, wire
from freeride.checkpoints import HOW_TO_RESUME_CHANGED, Checkpoints
from freeride.errors import CannotResumeError
from freeride.items import END, Items, Place, generators_of
from freeride.outputs import Outputs, mark_unfinished
from freeride.ownership import Owner
from freeride.pages import ReportWord, Start, State
from freeride.progress_lines import ProgressLines
from freeride.random_state import Generators, States
from freeride.step_gate import StepGate
from freeride.stop_requests import EVICTED_STATUS, StopRequests
from freeride.variables import Variables

log = logging.getLogger("freeride")

Transfer = Callable[[Path], object]

_POSITION_FILE = "position"


def is_side_task() -> bool:
    variables = (wire.SOCKET_VARIABLE, ownership.DIRECTORY_VARIABLE, progress_lines.INTERVAL_VARIABLE)
    return any(map(os.environ.get, variables))


class _Loops:
    """What the loops of one process share."""

    def __init__(self) -> None:
        self.stop_requests = StopRequests()
        self.checkpointing_pid: int | None = None
        self.running: list[Progress] = []
        self.begun: Counter[tuple[Path, str]] = Counter()
        self.evicted: dict[Path, object] = {}

    def name_next(self, directory: Path, owner: Owner) -> object:
        """What tells a loop from the others of its program. An evicted one is taken up by the next."""
        if directory in self.evicted:
            return self.evicted.pop(directory)
        place = ownership.place_in_program()
        self.begun[key := (directory, owner.with_part("loop", place).key)] += 1
        return place, self.begun[key]

    def finish_at_exit(self, checkpoints: Checkpoints) -> None:
        """The work is finished only once the program has written its results, and ended by itself."""
        import multiprocessing.util  # not at the top: a trainer imports this module too

        def finish() -> None:
            if not self.stop_requests.seen and not hasattr(sys, "last_value"):
                checkpoints.finish()

        # Unlike atexit, this also runs in a child of multiprocessing, and never in a copy made by a fork.
        multiprocessing.util.Finalize(None, finish, exitpriority=0)


_loops = _Loops()


class Progress:
    """Use it as a context: `resume` once, then `begin_step` and `end_step` around each step.

    With `linger`, SIGTERM after the loop leaves the program time to write its results. `counter` names a
    call, such as `enumerate`, that counts the loop's items from outside.
    """

    def __init__(self, save: Transfer | None, *, linger: bool, counter: str = "") -> None:
        self.steps = self._failures = self._total = self._loaded_steps = self._kept_steps = 0
        self._lines = ProgressLines()
        # The length of a loop that is one of many says nothing of how far the task is.
        self._is_whole = is_side_task() and not own_code.is_repeated()
        self._save, self._linger = save, linger
        self.checkpoints = Checkpoints.from_environment() if save else None
        if self.checkpoints and _loops.checkpointing_pid == os.getpid():
            log.warning(
                "FreeRide: another loop is running, so this one takes no checkpoints and will start from its "
                "first item; use one loop, with epochs="
            )
            self.checkpoints = None
        self._saved_steps: int | None = 0
        self._items: Items | None = None
        self._generators = Generators()
        self._outputs: Outputs | None = None
        self._before_fetch: tuple[Place, States] | None = None
        self._name: object = None
        self._evicted = self._has_begun = False
        self._variables: Variables | None = None
        self._doubts: list[str] = []  # why a restart may not give the undisturbed result
        self._recount = counter and f"{counter}() around steps() begins anew at each start; put it inside"
        self._said_obstacle = ""

    def __enter__(self) -> "Progress":
        self._gate = StepGate()
        _loops.running = [*(loop for loop in _loops.running if loop._gate.pid == os.getpid()), self]
        if len(_loops.running) > 1:
            for loop in _loops.running:
                loop._is_whole = False
                loop.expect(None)
        _loops.stop_requests.listen(self._request_stop)
        self._lines.open()
        if self.checkpoints:
            _loops.checkpointing_pid = os.getpid()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        if os.getpid() != self._gate.pid:  # a forked child is exiting, and the loop is still its parent's
            return
        _loops.running = [loop for loop in _loops.running if loop is not self]
        self._write_line()
        # A `break` and an error in the loop's body both arrive as GeneratorExit.
        ended = kind in (None, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
        _loops.stop_requests.seen |= self._gate.evicting
        if self.checkpoints:
            _loops.checkpointing_pid = None
            if self._evicted:
                _loops.evicted[self.checkpoints.directory] = self._name
            elif ended:
                _loops.finish_at_exit(self.checkpoints)
        mark_unfinished(self._evicted or (kind is not None and _loops.stop_requests.seen_by_program))
        for part in (self._outputs, self._items):
            if part is not None:
                part.close()
        _loops.stop_requests.leave(self._request_stop, linger=self._linger and ended)
        self._lines.close()
        self._gate.close()

    @property
    def evicting(self) -> bool:
        return self._gate.evicting

    def expect(self, total: int | None) -> None:
        """Say how many steps there are in all, those of earlier attempts included. It may change."""
        # A task may take one more step to find that nothing is left. Any more prove the figure wrong.
        known = max(total, self.steps) if total and self._is_whole and self.steps <= total + 1 else 0
        is_news, self._total = bool(known) != bool(self._total), known
        self._gate.report(ReportWord.TOTAL_STEPS, known)
        if is_news:
            self._write_line()

    def starting(self) -> AbstractContextManager[None]:
        """For start-up on the device."""
        self._gate.report(ReportWord.STATE, State.CREATED)
        return self._gate.untimed()

    def resume(self, load: Transfer, items: Items | None = None, *, stateless: bool = False) -> None:
        """Load this loop's checkpoint, if it has one, and put back its items, files and generators."""
        if self.checkpoints and self.checkpoints.owner:
            owner = self.checkpoints.owner.with_part("items", items.identity() if items else None)
            self._name = _loops.name_next(self.checkpoints.directory, owner)
            self.checkpoints.owner = owner.with_part("loop", self._name)
            self._items, self._generators = items, items.generators if items else generators_of(None)
            self._outputs = Outputs(stateless=stateless)
            if stateless:
                self._variables = Variables()
                self._save, load = self._variables.save, self._variables.load
            elif self._recount:
                self._doubts.append(self._recount)
            with self.leaving_if_broken(between_steps=False):
                self._resume(self.checkpoints, self._outputs, load)
            # In this order, since the sidecar reads the steps once it sees the start.
            self._gate.report(ReportWord.LOADED_STEPS, self.steps)
            self._gate.report(ReportWord.START, self.checkpoints.start)
        self._loaded_steps, self._kept_steps, self._has_begun = self.steps, self.steps, True
        self._gate.report(ReportWord.STEPS, self.steps)
        self._gate.report(ReportWord.CHECKPOINTED_STEPS, self.steps)
        self._gate.report(ReportWord.STATE, State.PAUSED)

    def fetch(self, items: Items) -> Any:
        """The next item, or END. A checkpoint taken before that item's step does not count it."""
        self._before_fetch = items.place(), self._generators.capture()
        with self.leaving_if_broken(between_steps=True):
            item = items.fetch(self._before_fetch[1])
        if self._variables:
            self._doubt(self._variables.settle())
        if item is END:
            self.checkpoint(needed=self.evicting)
            # Results that are begun now may be cut short, or published twice.
            if self.evicting and self._saved_steps == self.steps:
                self.leave()
        return item

    def begin_step(self, total: int | None) -> None:
        self.expect(total)
        if self._lines.due():
            self._write_line()
        if not self._gate.await_step():
            self.leave()

    def end_step(self, *, may_checkpoint: bool = True) -> None:
        self._gate.end_step()
        self.steps += 1
        self._before_fetch = None
        if 0 < self._total < self.steps:
            self.expect(self._total)
        self._gate.report(ReportWord.STEPS, self.steps)
        if may_checkpoint:
            self.checkpoint_if_due()

    def checkpoint_if_due(self) -> None:
        if self.checkpoints and self.checkpoints.due():
            self.checkpoint()

    def leave(self, *, between_steps: bool = True) -> NoReturn:
        if between_steps:
            self.checkpoint()
        self._evicted = True
        self._lines.repeat_at_exit()
        raise SystemExit(EVICTED_STATUS)

    @contextmanager
    def leaving_if_broken(self, *, between_steps: bool) -> Iterator[None]:
        """An error during an eviction is no failure: the signal may have ended a loader's workers."""
        try:
            yield
        except Exception:
            if self.evicting:
                self.leave(between_steps=between_steps)
            raise

    def checkpoint(self, *, needed: bool = True) -> None:
        if self.checkpoints is None or self.steps == self._saved_steps:
            return
        if obstacle := self._obstacle():
            self.checkpoints.postpone()
            if needed and obstacle != self._said_obstacle:
                log.warning("FreeRide: no checkpoint is taken, so a restart repeats the steps: %s", obstacle)
                self._said_obstacle = obstacle
                self._failures += 1
                self._gate.report(ReportWord.FAILED_CHECKPOINTS, self._failures)
            return
        states = self._generators.capture()
        try:
            with self._gate.untimed():
                self.checkpoints.save(self._write, self.steps)
        except Exception as error:
            # A full disk must not also cost the work that is still in memory.
            directory, in_code = self.checkpoints.directory, not isinstance(error, OSError)
            log.error("FreeRide: cannot checkpoint in %s: %s", directory, error, exc_info=in_code)
            self._failures += 1
        else:
            self._saved_steps, self._kept_steps, self._failures = self.steps, self.steps, 0
            self._gate.report(ReportWord.CHECKPOINTED_STEPS, self.steps)
            self._write_line()
        self._generators.restore(states)  # or a `save` that draws would make the result depend on timing
        self._gate.report(ReportWord.FAILED_CHECKPOINTS, self._failures)

    def _obstacle(self) -> str:
        """Why no restart could go on from here. A loop with `save` is too dear to repeat for a count."""
        if self._variables and self._recount:
            return self._recount
        return self._outputs.obstacle() if self._outputs else ""

    def _doubt(self, doubts: list[str]) -> None:
        """Say them now, and at each later restart."""
        self._doubts += doubts
        for doubt in sorted(set(doubts)):
            log.warning("FreeRide: the result may differ from an undisturbed run's: %s", doubt)

    def _write_line(self) -> None:
        if self._has_begun:
            self._lines.write(self.steps, self._total, self._kept_steps, self._loaded_steps)

    def _request_stop(self) -> None:
        self._gate.stop_requested = True

    def _write(self, path: Path) -> None:
        place = self._items.place() if self._items else {}
        place, states = self._before_fetch or (place, self._generators.capture())
        position = {"items": place, "random": states, "gpus": random_state.capture_gpus()}
        if self._save:
            self._save(path)
        outputs = self._outputs.record() if self._outputs else {}
        doubts = sorted({*self._doubts, *(self._variables.doubts if self._variables else ())})
        files = {"outputs": outputs, "inputs": opened_files.inputs(), "doubts": doubts}
        path.with_name(_POSITION_FILE).write_text(ascii(position | files))

    def _resume(self, checkpoints: Checkpoints, outputs: Outputs, load: Transfer) -> None:
        saved = checkpoints.find()
        position = _read_position(saved.path / _POSITION_FILE) if saved else {}
        opened_files.inputs()  # as they are now that the program has read them
        if saved and (loss := outputs.loss(position.get("outputs", {})) or self._obstacle()):
            log.warning("FreeRide: starting afresh, since %s", loss)
            saved, checkpoints.start = None, Start.OUTPUT_LOST
        if saved and (changed := opened_files.changed(position.get("inputs", {}))):
            if ownership.resumes_changed():
                log.warning("FreeRide: going on as asked, though %s has changed", changed)
            else:
                remedy = f"to resume all the same, {HOW_TO_RESUME_CHANGED}"
                log.warning("FreeRide: starting afresh, since %s has changed; %s", changed, remedy)
                saved, checkpoints.start = None, Start.OTHER_WORK
        outputs.position(position.get("outputs", {}) if saved else None)
        if saved is None:
            return
        with self._gate.untimed():
            self.steps = checkpoints.resume(saved, load)
            if self._items:
                self._items.seek(self.steps, position.get("items"))
            if self._variables:
                self._variables.restore()
        self._doubt([*self._doubts, *position.get("doubts", ())])
        self._generators.restore(position.get("random", {}))
        random_state.restore_gpus(position.get("gpus", []))
        # One that was inherited is saved again, to make it this loop's own.
        self._saved_steps = self.steps if saved.owner == checkpoints.owner else None


def file_at_risk(directory: Path) -> str:
    """A file that the folder's latest checkpoint needs, and that its program emptied as it started."""
    for saved in checkpoint_folders.read_all(directory, "")[-1:]:
        return str(_read_position(saved.path / _POSITION_FILE).get("outputs", {}).get("emptied", ""))
    return ""


def _read_position(path: Path) -> dict[str, Any]:
    try:
        return dict(ast.literal_eval(path.read_text()))
    except FileNotFoundError:  # an earlier SDK wrote none
        return {}
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise CannotResumeError(f"{path.parent} is damaged ({error!r}); remove it to start afresh") from error
