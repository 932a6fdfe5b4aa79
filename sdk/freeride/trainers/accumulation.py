"""Where an iteration ends when gradients accumulate over several steps of a schedule."""

import gc
import sys
from typing import Any

# So that iterations still end if the optimizer is never used, and have a bounded number of waits.
MAX_STEPS = 32


class Accumulation:
    """An iteration lasts until the optimizer has stepped.

    Otherwise warm-up could end before the optimizer has taken its memory, and the slowdown guard would
    compare steps that include the optimizer's work with steps that do not.
    """

    def __init__(self) -> None:
        self._optimizers: Any = sys.modules["torch.optim.optimizer"]
        self._handle = self._optimizers.register_optimizer_step_post_hook(self._note_update)
        self._has_optimizer: bool | None = None
        self._complete = True
        self._steps = 0

    def remove(self) -> None:
        self._handle.remove()

    def begins_iteration(self, evaluating: bool) -> bool:
        """Call it as each step of the schedule begins."""
        begins = self._complete or evaluating or self._steps >= MAX_STEPS or not self._expects_update()
        self._steps = 1 if begins else self._steps + 1
        self._complete = evaluating
        return begins

    def _expects_update(self) -> bool:
        if self._has_optimizer is None:
            # Once: nothing else tells an optimizer that has yet to step from a trainer that has none.
            kinds = set(map(type, gc.get_objects()))
            self._has_optimizer = any(self._optimizers.Optimizer in kind.__mro__ for kind in kinds)
        return self._has_optimizer

    def _note_update(self, *_: Any) -> None:
        self._has_optimizer = self._complete = True
