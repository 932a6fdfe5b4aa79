"""The hook for `torch.distributed.pipelining`, whose waits all pass through two private functions."""

import functools
import sys
from typing import Any

from freeride.trainers.accumulation import Accumulation
from freeride.trainers.collectives import size_of
from freeride.trainers.hook import Hook
from freeride.trainers.patches import Function


class TorchHook(Hook):
    """Marks the waits of a `torch.distributed.pipelining` schedule."""

    module = "torch.distributed.pipelining.schedules"
    trainer_class = "_PipelineSchedule"

    def __init__(self) -> None:
        super().__init__()
        self._schedules: Any = sys.modules[self.module]
        self._accumulation = Accumulation()
        self._waits_at_once = False
        self._has_waited = False

    def install(self, trainer: Any) -> None:
        self.patches.replace(self._schedules, "_batch_p2p", self._marking_posts)
        self.patches.replace(self._schedules, "_wait_batch_p2p", self._marking_waits)
        self.patches.wrap(type(trainer), "step", self._step)

    def locate(self, trainer: Any) -> tuple[list[int], Any]:
        stages = _stages(trainer)
        return [stage.stage_index for stage in stages], stages[0].device

    def remove(self) -> None:
        super().remove()
        self._accumulation.remove()

    def _step(self, step: Function, schedule: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.computing or self.removed or schedule not in self.attached:
            return step(schedule, *args, **kwargs)
        must_wait = self.inspect(self._begin, schedule)
        try:
            result = self.compute(step, schedule, *args, **kwargs)
        finally:
            self.close()
        if must_wait and not self._has_waited:
            self.give_up(
                f"the waits of {type(schedule).__name__} do not pass through torch's _wait_batch_p2p"
            )
        return result

    def _begin(self, schedule: Any) -> bool:
        """Returns whether the step has another rank to wait for."""
        evaluating = not schedule._has_backward
        self.begin_step(evaluating=evaluating, new_iteration=self._accumulation.begins_iteration(evaluating))
        self._waits_at_once = type(schedule) in (self._schedules.ScheduleGPipe, self._schedules.Schedule1F1B)
        self._has_waited = False
        stages = _stages(schedule)
        if self._streams is not None:
            for stage in stages:
                self._streams.leave_out_fsdp(stage.submod)
        return bool(stages[0].num_stages > len(stages))

    # These two run for every wait, so they spare themselves the calls that `Patches.wrap` and `inspect` add.

    def _marking_posts(self, post: Function) -> Function:
        @functools.wraps(post)
        def marked(*args: Any, **kwargs: Any) -> Any:
            # These schedules await a receive as soon as they post it, so the wait starts here. A send in
            # the same batch can be deferred with it: its peer receives in the batch that answers us.
            if self.computing and self._waits_at_once:
                receives, peers, size_bytes = False, set(), 0
                try:
                    for op in args[0]:
                        receives |= op.op.__name__ == "irecv"
                        peers.add(op.peer)
                        size_bytes += size_of(op.tensor)
                except Exception as error:
                    self.give_up(f"the arguments of torch's _batch_p2p are not understood: {error!r}")
                if receives:
                    self.open("recv", len(peers) == 1, size_bytes)
            return post(*args, **kwargs)

        return marked

    def _marking_waits(self, wait: Function) -> Function:
        @functools.wraps(wait)
        def marked(*args: Any, **kwargs: Any) -> Any:
            if not self.computing:
                return wait(*args, **kwargs)
            self._has_waited = True
            if not self.waiting and args != ([],):
                self.open("send" if self._waits_at_once else "p2p")
            try:
                return wait(*args, **kwargs)
            finally:
                self.close()

        return marked


def _stages(schedule: Any) -> list[Any]:
    return getattr(schedule, "_stages", None) or [schedule._stage]
