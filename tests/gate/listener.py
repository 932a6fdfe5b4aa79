"""Takes the sidecar's place for an observer, and keeps its markers."""

import select
import threading
import time
from collections import defaultdict

from freeride import wire
from freeride.pages import Event
from freeride_sidecar.ipc.server import Server
from freeride_sidecar.ipc.signal_page import SignalPage


class Listener:
    """Reads a page only when a doorbell rings or its connection ends, as a sidecar at rest does."""

    def __init__(self, path, refuses=False):
        self.hellos, self.connected, self.losses = [], 0, 0
        self.markers = defaultdict(list)  # by GPU
        self._refuses, self._pages, self._serving = refuses, {}, True
        self._server = Server(path, lambda pid: "trainer", self._greet)
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def close(self):
        self._serving = False
        self._thread.join()

    def idle_periods(self, gpu=None):
        """Each one's start and end in nanoseconds. The end is None while it lasts."""
        markers = list(self.markers[gpu or self.hellos[0]["gpu"]]) if self.hellos else []
        assert not self.losses
        assert [(m.event, m.kind) for m in markers] == [
            ((Event.OPEN, Event.CLOSE)[i % 2], "idle") for i in range(len(markers))
        ]
        times = [marker.at_ns for marker in markers]
        return list(zip(times[::2], [*times[1::2], None], strict=False))

    def _greet(self, client, hello, descriptors, now_ns):
        if self._refuses:
            self.hellos.append(hello)
            raise wire.WireError("unknown role")
        self._pages[client] = (hello["gpu"], SignalPage(descriptors[0]))
        self.hellos.append(hello)
        self.connected += 1
        client.on_close.append(lambda _: self._leave(client))
        client.answer()

    def _leave(self, client):
        self._read()
        del self._pages[client]
        self.connected -= 1

    def _read(self):
        for gpu, page in self._pages.values():
            markers = page.read(time.monotonic_ns())
            self.losses += markers is None
            self.markers[gpu] += markers or []

    def _serve(self):
        while self._serving:
            if select.select([self._server], [], [], 0.02)[0]:
                self._server.serve(time.monotonic_ns())
                self._read()
        self._server.close()
