"""What all trainers' hooks share: which thread trains, whether it computes, and how a wait is marked."""

import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from freeride.signals import signals
from freeride.trainers.collectives import Collectives
from freeride.trainers.patches import Function, Patches
from freeride.trainers.streams import OtherStreams

Result = TypeVar("Result")

# A larger collective is real work for the device, not a wait for the slowest stage.
_MAX_COLLECTIVE_BYTES = 1 << 20


class Hook(ABC):
    """Marks the waits of one kind of trainer. It patches classes and modules, never the trainer's objects."""

    # The class of what can be attached, by name: trainers are imported by their users, never by us.
    module: ClassVar[str]
    trainer_class: ClassVar[str]

    def __init__(self) -> None:
        self.attached: weakref.WeakSet[Any] = weakref.WeakSet()
        self.patches = Patches()
        self.computing = False
        self.waiting = False
        self.removed = False
        self._torch: Any = sys.modules["torch"]
        self._thread: int | None = None
        self._prefix = ""
        self._streams: OtherStreams | None = None

    @classmethod
    def accepts(cls, trainer: Any) -> bool:
        return isinstance(trainer, getattr(sys.modules.get(cls.module), cls.trainer_class, ()))

    @abstractmethod
    def install(self, trainer: Any) -> None:
        """Patch what the trainer's waits pass through. Raises if this version of it has no such thing."""

    @abstractmethod
    def locate(self, trainer: Any) -> tuple[list[int], Any]:
        """The trainer's stages in this process, and their torch device."""

    def start(self, trainer: Any) -> None:
        Collectives(self._torch, self).install(self.patches)
        stages, device = self.locate(trainer)
        device, gpu = self._torch.device(device), None
        if device.type == "cuda":
            self._torch.cuda.init()
            gpu = self._torch.cuda.current_device() if device.index is None else device.index
            self._streams = OtherStreams(self._torch, self.patches)
        elif device.type != "cpu":
            raise TypeError(f"its device is {device.type}; only cuda and cpu are supported")
        signals.start(stages, gpu)

    def remove(self) -> None:
        self.close()
        self.removed, self._thread = True, None
        self.patches.undo()

    def give_up(self, problem: str) -> None:
        if not self.removed:
            self.remove()
            signals.give_up(problem)

    def inspect(self, look: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result | None:
        """Read a trainer's private state, which may have changed its shape, without ever raising into it."""
        try:
            return look(*args, **kwargs)
        except Exception as error:
            self.give_up(f"this version of {self.module} is not understood: {error!r}")
            return None

    def begin_step(self, *, evaluating: bool, new_iteration: bool = True) -> None:
        if not self.removed:
            self._thread = threading.get_ident()
            # Named apart, so that the lengths of evaluation's waits are never expected of training's.
            self._prefix = "eval-" if evaluating else ""
            if self._streams is not None:
                self.inspect(self._streams.begin_step)
            if new_iteration:
                signals.end_iteration()

    def is_training_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def open(self, kind: str, deferrable: bool = False, size_bytes: int = 0) -> None:
        if self.waiting or not self.is_training_thread():
            return
        streams, busy = self._streams, None
        if streams and streams.used:
            # The markers of two streams could be reached out of order.
            if self.inspect(streams.is_in_one):
                return
            busy = self.inspect(streams.are_busy)
        if self.removed:
            return
        signals.open(self._prefix + kind, deferrable and not busy, size_bytes)
        self.waiting = True  # only now, since a signal handler may raise during a deferral
        if busy:  # no bubble; but an empty one keeps the waits after it in their places
            self.close()

    def close(self) -> None:
        if self.waiting and self.is_training_thread():
            self.waiting = False
            signals.close()

    def wait(
        self, kind: str, deferrable: bool, size_bytes: int, function: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self.waiting:
            return function(*args, **kwargs)
        self.open(kind, deferrable, size_bytes)
        try:
            return function(*args, **kwargs)
        finally:
            self.close()

    def compute(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Run the model's own work, whose collectives, such as tensor parallelism's, are no bubbles."""
        was_computing, self.computing = self.computing, True
        try:
            return function(*args, **kwargs)
        finally:
            self.computing = was_computing

    def is_between_passes(self) -> bool:
        return not (self.computing or self.waiting) and self.is_training_thread()

    def is_mostly_waiting(self, size_bytes: int) -> bool:
        return size_bytes <= _MAX_COLLECTIVE_BYTES
