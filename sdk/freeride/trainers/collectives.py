"""Waits in small collectives. The trailing bubble lies outside the schedule, in whichever one follows it."""

import contextlib
import functools
import itertools
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any

from freeride.trainers.patches import Function, Patches, StandIn

if TYPE_CHECKING:
    from freeride.trainers.hook import Hook

# Where every rank needs every other's part, none can finish before the last arrives. torch has renamed
# `_allgather_base` to `all_gather_single`.
_MUTUAL = ("allreduce", "barrier", "allgather", "_allgather_base", "all_gather_single")
_ROOTED = ("broadcast", "reduce")
_DEEPEST_CALLER = 8  # in frames, most of which are the hook's own


class Collectives:
    """Wraps what lies under torch's functions, so that it does not matter how or when those were imported.

    That is the methods of `ProcessGroup`, and the operator in which functional collectives are awaited.
    torch.compile traces neither, so it sees the code that it would without the hook.
    """

    def __init__(self, torch: Any, hook: "Hook") -> None:
        self._torch, self._hook = torch, hook

    def install(self, patches: Patches) -> None:
        group = self._torch.distributed.ProcessGroup

        def bind(method: StandIn, instance: object, owner: type | None = None) -> Any:
            # A subclass written in Python would take ours for its override, and call it without end.
            if type(instance) is group:
                return MethodType(method, instance)
            return method.__wrapped__.__get__(instance, owner)

        class Untraced(StandIn):
            """After a graph break, torch.compile would try to compile the hook's own functions."""

            __call__ = self._torch.compiler.disable(StandIn.__call__)
            __get__ = self._torch.compiler.disable(bind)

        for name in vars(group).keys() & {*_MUTUAL, *_ROOTED}:
            around = functools.partial(self._collective, name in _MUTUAL)
            patches.replace(group, name, functools.partial(Untraced, around=around))
        wait = self._torch.ops._c10d_functional.wait_tensor
        for operator in (wait.default, wait):
            patches.replace(operator, "_op", functools.partial(Untraced, around=self._functional_wait))

    def _collective(self, mutual: bool, post: Function, /, *args: Any, **kwargs: Any) -> Any:
        wait = self._describe(mutual, (*args, *kwargs.values())) if self._hook.is_between_passes() else None
        if wait is None:
            return post(*args, **kwargs)
        return self._hook.wait("collective", *wait, _completed, post, *args, **kwargs)

    def _describe(self, mutual: bool, values: tuple[Any, ...]) -> tuple[bool, int] | None:
        """Whether the collective may be deferred, and its size; or None if it is no wait."""
        with contextlib.suppress(Exception):
            tensors = list(self._tensors(values))
            size_bytes = max(map(size_of, tensors), default=0)
            if self._hook.is_mostly_waiting(size_bytes) and _blocks(values[-1]):
                return mutual and not any(tensor.is_cpu for tensor in tensors), size_bytes
        return None

    def _functional_wait(self, wait: Function, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass comes back with the tensor that it holds, or else is a compiler's fake.
        tensor = args[0] if args else None
        is_real = type(tensor) is self._torch.Tensor and not getattr(tensor, "is_meta", True)
        if is_real and self._hook.is_between_passes() and self._hook.is_mostly_waiting(size_of(tensor)):
            return self._hook.wait("collective", False, 0, wait, *args, **kwargs)  # it has been posted
        return wait(*args, **kwargs)

    def _tensors(self, values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            if isinstance(value, list):
                yield from self._tensors(value)
            elif isinstance(value, self._torch.Tensor):
                yield value


def size_of(tensor: Any) -> int:
    """In bytes, and 0 for anything but a tensor."""
    with contextlib.suppress(Exception):
        return int(tensor.numel() * tensor.element_size())
    return 0


def _blocks(options: Any) -> bool:
    """Whether the caller awaits the collective at once. An older torch tells only its own function that."""
    if hasattr(options, "asyncOp"):
        return not options.asyncOp
    for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe(1)), _DEEPEST_CALLER):
        if frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d":
            return frame.f_locals.get("async_op") is False
    return False


def _completed(post: Function, /, *args: Any, **kwargs: Any) -> Any:
    """gloo only posts even a blocking collective. torch's own wait, which follows, then returns at once."""
    work = post(*args, **kwargs)
    if work is not None:
        work.wait()
    return work
