"""The sidecar: one thread owns all state and runs the fast loop; other threads post calls to it."""

import contextlib
import ctypes
import logging
import os
import queue
import select
import sys
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, TypeVar

from freeride.pages import REACHED
from freeride_api.states import Waits
from freeride_sidecar.harvest.clients import Clients
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.host.sampler import Sampler
from freeride_sidecar.ipc.server import Server
from freeride_sidecar.model import Assignment, DeviceSnapshot, Reading, Span, Subject
from freeride_sidecar.recovery import warden
from freeride_sidecar.recovery.heartbeat import Heartbeat
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling.arbiter import Tuning

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PR_SET_TIMERSLACK = 29
_RING = (1).to_bytes(8, sys.byteorder)
_POLL_NS = 500_000
# Polling is most of the sidecar's CPU time, so it is close only while somebody waits on a marker.
_CLOSE_POLL_NS = 120_000
_IDLE_NS = 1_000_000_000
_CALL_TIMEOUT_SECONDS = 10


class Sidecar:
    """Harvests a machine's devices. Any thread may call `assign`, `snapshot` and `spans`."""

    def __init__(
        self,
        backend: Backend,
        socket_path: Path,
        identify: Callable[[int], str | None],
        state_dir: Path,
        tuning: Tuning | None = None,
    ) -> None:
        """`identify` gives the owner of a caller's pid. It runs on the fast loop."""
        self._backend, self._socket_path, self._identify = backend, socket_path, identify
        self._ledger, self._heartbeat = Ledger(state_dir), Heartbeat(state_dir)
        self._sampler = Sampler(backend, self._exchange)
        self._harvesters = [
            Harvester(d, backend, self._ledger, tuning or Tuning(), self._sampler.hurry)
            for d in backend.devices()
        ]
        self._clients = Clients(self._harvesters, backend.queues_work)
        self._calls: queue.SimpleQueue[tuple[Callable[[int], Any], Future[Any]]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="sidecar", daemon=True)
        self._assignment: Assignment | None = None
        self._running = False

    def start(self) -> None:
        # By default a busy thread keeps the interpreter for 5 ms, which is several bubbles' margin.
        sys.setswitchinterval(0.0001)
        clients = self._clients
        self._server = Server(
            self._socket_path, self._identify_assigned, clients.greet, clients.trains, clients.end_flood
        )
        self._doorbell = ctypes.CDLL(None).eventfd(0, os.O_NONBLOCK | os.O_CLOEXEC)  # not every Python has it
        self._running = True
        self._heartbeat.beat()
        self._thread.start()
        self._sampler.start()

    def stop(self) -> None:
        """Side tasks stay suspended, for the next sidecar to adopt or the warden to evict."""
        self._sampler.stop()
        self._running = False
        os.write(self._doorbell, _RING)
        self._thread.join(_CALL_TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def assign(self, assignment: Assignment) -> None:
        """Give the whole truth each time. A side task that is left out is killed."""
        self._call(lambda now_ns: self._assign(assignment, now_ns))
        self._sampler.hurry()

    def snapshot(self) -> tuple[DeviceSnapshot, ...]:
        """Raises TimeoutError if the loop is stuck or dead."""
        # A call for each device, so that markers are read in between.
        return tuple(map(self._snapshot, self._harvesters))

    def spans(self) -> tuple[Span, ...]:
        recent = self._call(
            lambda _: [(h.device.id, list(h.arbiter.accounts.spans)) for h in self._harvesters]
        )
        return tuple(Span(device, *span) for device, spans in recent for span in spans)

    def _snapshot(self, harvester: Harvester) -> DeviceSnapshot:
        return self._call(lambda _: harvester.snapshot())

    def _call(self, function: Callable[[int], Result]) -> Result:
        if not self._thread.is_alive():
            raise TimeoutError("the sidecar's loop is not running")
        future: Future[Result] = Future()
        self._calls.put((function, future))
        os.write(self._doorbell, _RING)
        return future.result(_CALL_TIMEOUT_SECONDS)

    def _identify_assigned(self, pid: int) -> str | None:
        owner = self._identify(pid)
        return owner if owner in self._owners() else None

    def _owners(self) -> set[str]:
        trainers = {each.trainer.owner for each in self._harvesters if each.trainer}
        return trainers.union(*(each.tasks for each in self._harvesters))

    def _assign(self, assignment: Assignment, now_ns: int) -> None:
        if self._assignment is None:
            devices = {harvester.device.id for harvester in self._harvesters}
            wanted = {task.owner for task in assignment.tasks if task.device in devices}
            warden.end_orphans(self._ledger, wanted, self._backend.release)
        self._assignment = assignment
        for harvester in self._harvesters:
            device = harvester.device.id
            trainer = next((each for each in assignment.trainers if device in each.devices), None)
            unwanted: set[Hashable] = set()
            if harvester.trainer and (trainer is None or trainer.owner != harvester.trainer.owner):
                unwanted = harvester.training.connections
            elif trainer and trainer.harvest.waits is not Waits.ALL:
                unwanted = harvester.training.observers
            for connection in [each for each in self._server.connections.values() if each in unwanted]:
                self._server.drop(connection, now_ns)
            tasks = [task for task in assignment.tasks if task.device == device]
            harvester.assign(trainer, tasks, now_ns, assignment.released)

    def _exchange(self, readings: Sequence[Reading]) -> Sequence[Subject]:
        def review(now_ns: int) -> list[Subject]:
            for harvester, reading in zip(self._harvesters, readings, strict=False):
                harvester.review(reading, now_ns)
            self._clients.answer_exclusions()
            self._server.drop_silent(now_ns)
            return [] if readings else [harvester.subject() for harvester in self._harvesters]

        subjects = self._call(review)
        # Until it knows its side tasks, a sidecar is no reason for the warden to hold back.
        if readings and self._assignment is not None:
            self._heartbeat.beat()
        return subjects

    def _run(self) -> None:
        with contextlib.suppress(OSError):  # allowed only to privileged users
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), -10)
        # Or the kernel may wake us 50 us late, to save power.
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1000))
        try:
            self._loop()
        except Exception:
            log.exception("the sidecar's loop failed; harvesting has stopped")
        finally:
            for harvester in self._harvesters:
                harvester.halt(time.monotonic_ns())
            self._server.close()

    def _loop(self) -> None:
        server = self._server.fileno()
        sources = [server, self._doorbell]
        while self._running:
            ready = self._idle(sources)
            self._poll()  # first, since a closing marker has a trainer waiting on it
            if server in ready:
                self._server.serve(time.monotonic_ns())
            if self._doorbell in ready:
                self._run_calls()
            if ready:  # a doorbell that was just taken may stand for a newer marker
                self._poll()

    def _poll(self) -> None:
        now_ns = time.monotonic_ns()
        for harvester in self._harvesters:
            harvester.poll(now_ns)

    def _idle(self, sources: list[int]) -> list[int]:
        """Until a marker, a deadline, or one of the sources, which it returns. Most CPU time goes here."""
        period_ns, wake_at_ns = self._period_ns(), min(each.wake_at_ns for each in self._harvesters)
        watched = [rank.page.watch() for each in self._harvesters for rank in each.training.ranks.values()]
        while True:
            left_ns = wake_at_ns - time.monotonic_ns()
            # select, because epoll rounds its timeout up to a millisecond.
            ready = select.select(sources, (), (), min(max(left_ns, 0), period_ns) / 1e9)[0]
            if ready or left_ns <= period_ns:
                return ready
            for words, seen in watched:
                if words[REACHED] != seen:
                    return ready

    def _run_calls(self) -> None:
        os.read(self._doorbell, len(_RING))
        while not self._calls.empty():
            function, future = self._calls.get()
            try:
                future.set_result(function(time.monotonic_ns()))
            except Exception as error:
                future.set_exception(error)

    def _period_ns(self) -> int:
        polled = [each for each in self._harvesters if each.polled]
        if not polled:
            return _IDLE_NS
        urgent = any(each.awaits_bubble or each.awaits_close or each.expects_questions for each in polled)
        return _CLOSE_POLL_NS if urgent else _POLL_NS
