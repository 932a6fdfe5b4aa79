"""The hook for `torch.distributed.pipelining`, whose waits all pass through two private functions."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from freeride.signals import signals
from freeride.trainers.collectives import Collectives


class _Hook:
    def __init__(self, schedules: Any) -> None:
        self.attached: weakref.WeakSet[Any] = weakref.WeakSet()
        self._schedules = schedules
        self._post, self._wait = schedules._batch_p2p, schedules._wait_batch_p2p
        self._collectives = Collectives()
        self._thread: int | None = None
        self._waits_at_once = False
        self._open = False
        schedules._batch_p2p, schedules._wait_batch_p2p = self._marked_post, self._marked_wait
        self._collectives.install()

    def remove(self) -> None:
        self._schedules._batch_p2p, self._schedules._wait_batch_p2p = self._post, self._wait
        self._collectives.remove()

    def wrap_step(self, schedule: Any) -> Callable[..., Any]:
        step = schedule.step
        waits_at_once = type(schedule) in (self._schedules.ScheduleGPipe, self._schedules.Schedule1F1B)

        @functools.wraps(step)
        def marked(*args: Any, **kwargs: Any) -> Any:
            signals.end_iteration()
            self._thread, self._collectives.thread = threading.get_ident(), None
            self._waits_at_once = waits_at_once
            try:
                return step(*args, **kwargs)
            finally:
                self._close()
                self._thread, self._collectives.thread = None, threading.get_ident()

        return marked

    def _marked_post(self, ops: list[Any], *args: Any, **kwargs: Any) -> Any:
        # These schedules await a receive as soon as they post it, so the wait starts here. A send in
        # the same batch can be deferred with it: its peer receives in the batch that answers us.
        ours = self._waits_at_once and not self._open and threading.get_ident() == self._thread
        if ours and any(op.op.__name__ == "irecv" for op in ops):
            self._open = True
            signals.open("recv", len({op.peer for op in ops}) == 1)
        return self._post(ops, *args, **kwargs)

    def _marked_wait(self, work: list[Any]) -> Any:
        if threading.get_ident() != self._thread:
            return self._wait(work)
        if work and not self._open:
            self._open = True
            signals.open("send" if self._waits_at_once else "p2p")
        try:
            return self._wait(work)
        finally:
            self._close()

    def _close(self) -> None:
        if self._open:
            self._open = False
            signals.close()


_hook: _Hook | None = None


def attach(schedule: Any) -> None:
    global _hook
    from torch.distributed.pipelining import schedules

    if not isinstance(schedule, schedules._PipelineSchedule):
        raise TypeError("it is not a torch.distributed.pipelining schedule")
    if _hook is not None and schedule in _hook.attached:
        return
    hooked: Any = schedule
    stages = getattr(hooked, "_stages", None) or [hooked._stage]
    if _hook is None:
        import torch

        device = torch.device(stages[0].device)
        gpu = None
        if device.type == "cuda":
            torch.cuda.init()
            gpu = torch.cuda.current_device() if device.index is None else device.index
        _hook = _Hook(schedules)
        signals.start([stage.stage_index for stage in stages], gpu)
    hooked.step = _hook.wrap_step(schedule)
    _hook.attached.add(schedule)


def detach(schedule: Any) -> None:
    global _hook
    if _hook is None or schedule not in _hook.attached:
        return
    del schedule.step
    _hook.attached.discard(schedule)
    if not _hook.attached:
        _hook.remove()
        _hook = None
        signals.stop()
