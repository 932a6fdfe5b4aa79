"""The trailing bubble: it lies outside a schedule's step, in the collective that follows."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from freeride.signals import signals

_NAMES = ("all_reduce", "barrier", "broadcast", "reduce", "all_gather", "all_gather_into_tensor")
# A larger collective is real work for the device, not a wait for the slowest stage.
_MAX_BYTES = 1 << 20


class Collectives:
    """While `thread` is set, marks that thread's small, blocking collectives."""

    def __init__(self) -> None:
        self.thread: int | None = None
        self._originals: dict[str, Callable[..., Any]] = {}

    def install(self) -> None:
        import torch.distributed

        for name in _NAMES:
            self._originals[name] = getattr(torch.distributed, name)
            setattr(torch.distributed, name, self._wrap(self._originals[name]))

    def remove(self) -> None:
        import torch.distributed

        self.thread = None
        while self._originals:
            setattr(torch.distributed, *self._originals.popitem())

    def _wrap(self, collective: Callable[..., Any]) -> Callable[..., Any]:
        import torch

        # Where every rank needs every other's part, none can finish before the last arrives.
        deferrable = collective.__name__ not in ("broadcast", "reduce")

        @functools.wraps(collective)
        def marked(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or threading.get_ident() != self.thread:
                return collective(*args, **kwargs)
            values = (*args, *kwargs.values())
            large = any(
                isinstance(value, torch.Tensor) and value.numel() * value.element_size() > _MAX_BYTES
                for value in values
            )
            if large or any(value is True for value in values):  # async_op is their only flag
                return collective(*args, **kwargs)
            signals.open("collective", deferrable)
            try:
                return collective(*args, **kwargs)
            finally:
                signals.close()

        return marked
