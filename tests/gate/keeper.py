"""Takes the sidecar's place for a launch gate."""

import select
import threading
import time

from freeride.pages import GrantWord, ReportWord
from freeride.wire import WireError
from freeride_api.states import Gate
from freeride_sidecar.ipc.gates import Gates
from freeride_sidecar.ipc.server import Server
from tests.waiting import until

MS = 1_000_000


class Keeper:
    """Serves one task's pages."""

    def __init__(self, folder):
        self.gates = Gates()
        self._server = Server(folder / "s", lambda pid: "task", self._greet)
        self._serving = True
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _greet(self, link, hello, descriptors, now_ns):
        if hello != {"version": 1, "role": "launch-gate"}:
            raise WireError("only launch gates are served")
        link.answer(descriptors=self.gates.connect(link, Gate.LAUNCH, link.pid))

    def _serve(self):
        while self._serving:
            select.select([self._server], [], [], 0.02)
            self._server.serve(0)
        self._server.close()

    def close(self):
        self._serving = False
        self._thread.join()

    def grant(self, milliseconds, in_flight_ms=8):
        deadline_ns = time.monotonic_ns() + milliseconds * MS
        self.gates.write(GrantWord.LONGEST_NS, milliseconds * MS)
        self.gates.write(GrantWord.IN_FLIGHT_NS, int(in_flight_ms * MS))
        self.gates.write(GrantWord.DEADLINE_NS, deadline_ns)
        self.gates.wake()
        return deadline_ns

    def renew(self, milliseconds):
        self.gates.write(GrantWord.DEADLINE_NS, time.monotonic_ns() + milliseconds * MS)
        if self.report(ReportWord.NEED_NS):
            self.gates.wake()

    def revoke(self):
        revoked_ns = time.monotonic_ns()
        self.gates.write(GrantWord.DEADLINE_NS, 0)
        self.gates.wake()
        return revoked_ns

    def report(self, word):
        return self.gates.most(Gate.LAUNCH, word)

    def is_waiting(self):
        return not self.report(ReportWord.BUSY) and self.report(ReportWord.NEED_NS)

    def await_waiting(self):
        return until(self.is_waiting, "a held launch")
