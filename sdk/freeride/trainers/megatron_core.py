"""The hook for Megatron-Core. Its schedules make a communicator for each iteration, so it covers them all."""

import contextlib
import importlib
import math
from typing import Any

from freeride import cuda
from freeride.trainers.collectives import size_of
from freeride.trainers.hook import Hook
from freeride.trainers.patches import Function


class _Handle:
    """Stands for an overlapped exchange, which is a bubble only once the schedule waits for it."""

    def __init__(self, hook: Hook, kind: str, work: Any) -> None:
        self._hook, self._kind, self._work = hook, kind, work

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        return self._hook.wait(self._kind, False, 0, self._work.wait, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)


class MegatronHook(Hook):
    """Marks the waits of Megatron-Core's `P2PCommunicator`."""

    module = "megatron.core.pipeline_parallel.p2p_communication"
    trainer_class = "P2PCommunicator"

    def install(self, trainer: Any) -> None:
        self.patches.wrap(type(trainer), "_communicate", self._communicate)
        # Callers keep their own references to the schedules, so we wrap what the schedules call:
        # each begins by asking for its model's configuration.
        schedules = importlib.import_module("megatron.core.pipeline_parallel.schedules")
        self.patches.wrap(schedules, "get_model_config", self._begin)
        self.patches.wrap(schedules, "forward_step", self.compute)
        self.patches.wrap(schedules, "backward_step", self.compute)

    def locate(self, trainer: Any) -> tuple[list[int], Any]:
        return [trainer.pp_group.rank()], "cpu" if cuda.current_gpu() is None else "cuda"

    def _begin(self, get_config: Function, /, *args: Any, **kwargs: Any) -> Any:
        self.begin_step(evaluating=not self._torch.is_grad_enabled())
        return get_config(*args, **kwargs)

    def _communicate(self, communicate: Function, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("wait_on_reqs", True):
            wait = self.inspect(_describe, *args, **kwargs)
            return self.wait(*wait, communicate, *args, **kwargs) if wait else communicate(*args, **kwargs)
        result = communicate(*args, **kwargs)
        if self.is_training_thread():
            self.inspect(self._mark_handles, result)
        return result

    def _mark_handles(self, result: tuple[Any, Any, dict[str, Any]]) -> None:
        handles = result[2]
        for name in handles:
            handles[name] = _Handle(self, "recv" if name.startswith("recv") else "send", handles[name])


def _describe(
    communicator: Any,
    *,
    tensor_send_next: Any,
    tensor_send_prev: Any,
    recv_next: bool,
    recv_prev: bool,
    tensor_shape: Any = None,
    **_: Any,
) -> tuple[str, bool, int] | None:
    """An exchange's kind, whether it may be deferred, and its size; or None if it exchanges nothing."""
    with_next, with_previous = (
        recv_next or tensor_send_next is not None,
        recv_prev or tensor_send_prev is not None,
    )
    if recv_next or recv_prev:
        # A send to one neighbour must not be held up by a receive from the other.
        size_bytes = size_of(tensor_send_next) + size_of(tensor_send_prev)
        with contextlib.suppress(Exception):  # with varying lengths, the shape comes with the tensor
            size_bytes += math.prod(tensor_shape) * communicator.config.pipeline_dtype.itemsize
        return "recv", not (with_next and with_previous), size_bytes
    return ("send", False, 0) if with_next or with_previous else None
