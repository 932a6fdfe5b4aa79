"""The hook for DeepSpeed's `PipelineEngine`, whose sends and receives all block."""

import functools
import sys
from typing import Any

from freeride.trainers.collectives import size_of
from freeride.trainers.hook import Hook
from freeride.trainers.patches import Function, StandIn

# The stages that finish first wait for the rest in these instructions' collectives.
_TRAILING = ("ReduceTiedGrads", "ReduceGrads", "OptimizerStep")


class DeepSpeedHook(Hook):
    """Marks the waits of DeepSpeed's `PipelineEngine`."""

    module = "deepspeed.runtime.pipe.engine"
    trainer_class = "PipelineEngine"

    def __init__(self) -> None:
        super().__init__()
        self._in_schedule = False
        self._awaits_first_stage = False

    def install(self, trainer: Any) -> None:
        engines: Any = sys.modules[self.module]
        self.patches.wrap(engines.p2p, "send", functools.partial(self._exchange, "send"))
        self.patches.wrap(engines.p2p, "recv", functools.partial(self._exchange, "recv"))
        self.patches.wrap(type(trainer), "_exec_schedule", self._execute)
        self.patches.replace(type(trainer), "_INSTRUCTION_MAP", self._with_trailing_bubble)

    def locate(self, trainer: Any) -> tuple[list[int], Any]:
        return [trainer.stage_id], trainer.device

    def is_mostly_waiting(self, size_bytes: int) -> bool:
        return self._awaits_first_stage or super().is_mostly_waiting(size_bytes)

    def _with_trailing_bubble(self, instructions: dict[type, Function]) -> dict[type, Function]:
        return {
            kind: StandIn(run, functools.partial(self._trail, kind)) if kind.__name__ in _TRAILING else run
            for kind, run in instructions.items()
        }

    def _execute(self, execute: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._in_schedule or engine not in self.attached:
            return execute(engine, *args, **kwargs)
        self.begin_step(evaluating=not self._torch.is_grad_enabled())
        self._in_schedule = True
        try:
            return self.compute(execute, engine, *args, **kwargs)
        finally:
            self._in_schedule = False

    def _exchange(self, kind: str, exchange: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self._in_schedule:
            return exchange(*args, **kwargs)
        return self.wait(kind, kind == "recv", size_of(args[0]) if args else 0, exchange, *args, **kwargs)

    def _trail(self, kind: type, run: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        was_computing, self.computing = self.computing, False
        # Tied gradients are large, but a later stage spends most of their reduction waiting for the first.
        self._awaits_first_stage = kind.__name__ == "ReduceTiedGrads" and getattr(engine, "stage_id", 0) > 0
        try:
            return run(engine, *args, **kwargs)
        finally:
            self.computing, self._awaits_first_stage = was_computing, False
