"""Keeps a local run's spans, which the sidecar forgets when the trainer ends."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Self

from freeride_cli.timeline.model import Lane, Timeline, stage_title
from freeride_sidecar.model import DeviceSnapshot, Span

_PERIOD_SECONDS = 1


class Recorder:
    """Collects the sidecar's spans in the background, before it forgets them."""

    def __init__(self, read: Callable[[], Sequence[Span]]) -> None:
        self._read = read
        self._spans: dict[str, list[Span]] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._record, name="recorder", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._take()

    def timeline(self, title: str, devices: Sequence[DeviceSnapshot]) -> Timeline:
        seen = [device for device in devices if device.id in self._spans]
        return Timeline(title, [Lane(stage_title(d.stages), d.id, self._spans[d.id]) for d in seen])

    def _record(self) -> None:
        while not self._stop.wait(_PERIOD_SECONDS):
            self._take()

    def _take(self) -> None:
        latest: dict[str, list[Span]] = {}
        with contextlib.suppress(TimeoutError):
            for span in self._read():
                latest.setdefault(span.device, []).append(span)
        # A side task's last span may be all that a device holds once its trainer has gone.
        self._spans |= {
            device: spans for device, spans in latest.items() if any(span.kind == "bubble" for span in spans)
        }
