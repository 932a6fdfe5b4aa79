"""The hook for `torch.distributed.pipelining`, whose waits all pass through two private functions."""

import sys
from typing import Any

from freeride.trainers.accumulation import Accumulation
from freeride.trainers.hook import Hook
from freeride.trainers.patches import Function


class TorchHook(Hook):
    module = "torch.distributed.pipelining.schedules"
    trainer_class = "_PipelineSchedule"

    def __init__(self) -> None:
        super().__init__()
        self._schedules: Any = sys.modules[self.module]
        self._accumulation = Accumulation()
        self._waits_at_once = False
        self._has_waited = False

    def install(self, trainer: Any) -> None:
        self.patches.wrap(self._schedules, "_batch_p2p", self._post)
        self.patches.wrap(self._schedules, "_wait_batch_p2p", self._await)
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
        return bool(stages[0].num_stages > len(stages))

    def _post(self, post: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.computing and self._waits_at_once:
            self.inspect(self._open_if_receiving, *args, *kwargs.values())
        return post(*args, **kwargs)

    def _open_if_receiving(self, ops: list[Any], *_: Any) -> None:
        # These schedules await a receive as soon as they post it, so the wait starts here. A send in
        # the same batch can be deferred with it: its peer receives in the batch that answers us.
        if any(op.op.__name__ == "irecv" for op in ops):
            self.open("recv", len({op.peer for op in ops}) == 1)

    def _await(self, wait: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self.computing:
            return wait(*args, **kwargs)
        self._has_waited = True
        if self.inspect(any, (*args, *kwargs.values())):  # it is also given empty lists
            self.open("send" if self._waits_at_once else "p2p")
        try:
            return wait(*args, **kwargs)
        finally:
            self.close()


def _stages(schedule: Any) -> list[Any]:
    return getattr(schedule, "_stages", None) or [schedule._stage]
