"""A side task's log, across its attempts: from its pods, and for those that are gone, from its status."""

import json
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from freeride_api import names
from freeride_api.indexes import parse_indexes
from freeride_api.names import Phase
from freeride_api.task import SideTask
from freeride_api.task_logs import unseen, without_progress
from freeride_cli.errors import UserError
from freeride_cli.plugin import attempts, display, explain
from freeride_cli.plugin.attempts import Attempt
from freeride_cli.plugin.kubectl import ForbiddenError, Kubectl, NotFoundError

_POLL_SECONDS = 1
_MOST_STREAMS = 32
_REMEMBERED_CHARACTERS = 8192  # more than status keeps of a log
_END_PATIENCE_SECONDS = 5  # for the operator to fill in the end of a log


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    follow: bool = False
    index: int | None = None
    tail: int | None = None  # lines, of each attempt that is there at the start
    as_json: bool = False


class _Output:
    """Logs go to the standard output as they are, and our own notes to the standard error."""

    def __init__(self, as_json: bool, prefixed: bool) -> None:
        self.closed = False  # the reader has gone
        self._as_json, self._prefixed = as_json, prefixed
        self._lock = threading.Lock()

    def line(self, attempt: Attempt, text: str) -> None:
        if self._as_json:
            text = json.dumps({"index": attempt.index, "pod": attempt.pod, "line": text})
        elif self._prefixed:
            text = f"[{attempt.index}] {text}"
        with self._lock:
            try:
                sys.stdout.buffer.write(text.encode(errors="surrogateescape") + b"\n")
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                self.closed = True

    def note(self, text: str) -> None:
        with self._lock:
            print(f"--- {display.text(text).plain}", file=sys.stderr, flush=True)


@dataclass
class _Reading:
    """How far one attempt's log has been shown."""

    tail: int | None
    shown: str = ""
    stamp: str = ""  # the kubelet's, of the latest line
    thread: threading.Thread | None = None
    is_whole: bool = False
    error: str = ""
    ended_at: float | None = None  # when we learned that it had
    done: bool = False

    @property
    def is_streaming(self) -> bool:
        return self.thread is not None and self.thread.is_alive()


class Logs:
    """Shows one task's log."""

    def __init__(self, kubectl: Kubectl, task: SideTask, request: Request) -> None:
        self.kubectl, self.task, self.request = kubectl, task, request
        self._output = _Output(request.as_json, prefixed=task.spec.completions > 1 and request.index is None)
        self._readings: dict[str, _Reading] = {}
        self._said = ""

    def show(self) -> int:
        """Returns 1 if it followed a task that failed, and otherwise 0."""
        index, completions = self.request.index, self.task.spec.completions
        if index is not None and index >= completions:
            raise UserError(f"--index {index}: {self.task.metadata.name} has indexes 0 to {completions - 1}")
        found = self._attempts(self.task)
        self._note_gap()
        self._advance(found, self.request.tail)
        if not found and not self.request.follow:
            self._output.note(f"no pod has a log: {self._verdict()}")
        while self.request.follow and not self._output.closed:
            if all(reading.done for reading in self._readings.values()) and self._is_over():
                self._output.note(f"{self.task.metadata.name} is {self.task.status.phase}: {self._verdict()}")
                return int(self._has_failed())
            if not self.task.status.placements and all(each.done for each in self._readings.values()):
                self._say(f"waiting: {self._verdict()}")
            time.sleep(_POLL_SECONDS)
            self._refresh()
        return 0

    def _is_over(self) -> bool:
        status = self.task.status
        ended = parse_indexes(status.completed_indexes) | parse_indexes(status.failed_indexes)
        return status.phase in (Phase.COMPLETE, Phase.FAILED) or self.request.index in ended

    def _has_failed(self) -> bool:
        status = self.task.status
        return status.phase != Phase.COMPLETE and self.request.index not in parse_indexes(
            status.completed_indexes
        )

    def _refresh(self) -> None:
        metadata = self.task.metadata
        path = (
            f"/apis/{names.API_VERSION}/namespaces/{metadata.namespace}/{names.TASK_PLURAL}/{metadata.name}"
        )
        try:
            task = SideTask.model_validate(self.kubectl.get(path))
            if task.metadata.uid != metadata.uid:
                raise NotFoundError
            found, self.task = self._attempts(task), task
        except NotFoundError:
            raise UserError(f"{names.TASK_KIND} {metadata.name} has been deleted") from None
        except ForbiddenError:
            raise
        except UserError as error:
            self._say(f"trying again: {error}")
        else:
            self._advance(found, tail=None)

    def _attempts(self, task: SideTask) -> list[Attempt]:
        metadata = self.task.metadata
        selector = f"{names.TASK_LABEL}={metadata.name}"
        selector += "" if self.request.index is None else f",{names.INDEX_LABEL}={self.request.index}"
        pods = self.kubectl.items(
            f"/api/v1/namespaces/{metadata.namespace}/pods?labelSelector={quote(selector)}"
        )
        found = attempts.of_task(task, pods)
        return [each for each in found if self.request.index in (None, each.index)]

    def _advance(self, found: Sequence[Attempt], tail: int | None) -> None:
        """An index's attempts are shown one after another, and different indexes side by side."""
        for pod, reading in self._readings.items():
            if not reading.is_streaming and all(each.pod != pod for each in found):
                reading.done |= self._has_waited(reading)  # it is gone, and status may never list it
        busy: set[int] = set()
        for attempt in found:
            reading = self._readings.setdefault(attempt.pod, _Reading(tail))
            if not reading.done and attempt.index not in busy and not self._output.closed:
                self._read(attempt, reading)
            busy |= set() if reading.done or not self.request.follow else {attempt.index}

    def _read(self, attempt: Attempt, reading: _Reading) -> None:
        if reading.is_streaming:
            return
        if reading.thread is None and reading.ended_at is None:
            if (
                attempt.running
                and sum(each.is_streaming for each in self._readings.values()) >= _MOST_STREAMS
            ):
                self._say(f"following {_MOST_STREAMS} pods at a time; choose one with --index")
                return
            self._output.note(f"index {attempt.index}, pod {attempt.pod}")
        if attempt.container and not reading.is_whole:
            reading.thread = threading.Thread(target=self._stream, args=(attempt, reading), daemon=True)
            reading.thread.start()
            if attempt.running and self.request.follow:
                return
            reading.thread.join()
            reading.is_whole = True
        self._conclude(attempt, reading)

    def _stream(self, attempt: Attempt, reading: _Reading) -> None:
        """After a broken stream, it goes on from the last line."""
        follows = attempt.running and self.request.follow
        reading.error = ""
        try:
            if reading.tail is not None and not (attempt.in_bubbles or reading.stamp):
                # The kubelet's own tail would count the lines of progress.
                self._show(attempt, reading, deque(self._lines(attempt, reading), reading.tail))
                if not follows:
                    return
            flags = ["--follow"] * follows
            if reading.tail is not None and attempt.in_bubbles and not reading.stamp:
                flags.append(f"--tail={reading.tail}")
            self._show(attempt, reading, self._lines(attempt, reading, *flags))
        except UserError as error:
            reading.error = str(error)
            if follows and not isinstance(error, NotFoundError):
                self._say(f"cannot read the log of {attempt.pod}: {error}")

    def _lines(self, attempt: Attempt, reading: _Reading, *flags: str) -> Iterator[str]:
        """The program's own, after those that have been read."""
        since = reading.stamp
        where = [f"--namespace={self.task.metadata.namespace}", f"--container={attempt.container}"]
        when = ["--timestamps", *[f"--since-time={since}"] * bool(since)]
        for line in self.kubectl.lines("logs", attempt.pod, *where, *when, *flags):
            stamp, _, text = line.partition(" ")
            if not stamp[:4].isdecimal():  # the kubelet's own words, such as that it has no log
                reading.error = line
            elif stamp > since:
                reading.stamp = stamp
                if own := without_progress(f"{text}\n"):
                    yield own.removesuffix("\n")

    def _show(self, attempt: Attempt, reading: _Reading, lines: Iterable[str]) -> None:
        for text in lines:
            reading.shown = f"{reading.shown}{text}\n"[-_REMEMBERED_CHARACTERS:]
            self._output.line(attempt, text)
            if self._output.closed:
                return

    def _conclude(self, attempt: Attempt, reading: _Reading) -> None:
        ending, has_all = attempt.ending, reading.is_whole and not reading.error
        is_told = attempt.exit_code == 0 or (ending is not None and (has_all or bool(ending.log)))
        if self.request.follow and not is_told and not self._has_waited(reading):
            return
        reading.done = True
        if ending and ending.log and not has_all:
            if not reading.shown:
                self._output.note("the pod is gone; this is the end of its log")
            rest = unseen(reading.shown, without_progress(ending.log))
            for text in deque(rest.removesuffix("\n").split("\n") if rest else (), reading.tail):
                self._output.line(attempt, text)
        elif not has_all and not reading.shown:
            self._output.note(
                f"its log cannot be read: {reading.error}" if reading.error else "no log was kept"
            )
        if ending:
            self._output.note(f"{attempt.pod} ended, {ending.reason}: {ending.message}".removesuffix(": "))
        elif attempt.exit_code:
            self._output.note(f"{attempt.pod} exited with status {attempt.exit_code}")

    def _has_waited(self, reading: _Reading) -> bool:
        reading.ended_at = reading.ended_at or time.monotonic()
        return time.monotonic() > reading.ended_at + _END_PATIENCE_SECONDS

    def _note_gap(self) -> None:
        status = self.task.status
        if status.evictions > len(status.ended_attempts):
            self._output.note(f"of {status.evictions} evictions, status keeps only the latest")

    def _verdict(self) -> str:
        return ": ".join(filter(None, explain.verdict(self.task)))

    def _say(self, text: str) -> None:
        """Unless it was the last thing said."""
        if text != self._said:
            self._output.note(text)
        self._said = text
