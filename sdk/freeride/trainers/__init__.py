"""Hooks for the trainers that FreeRide knows."""

import contextlib
from typing import Any

from freeride.signals import signals
from freeride.trainers.deepspeed_pipeline import DeepSpeedHook
from freeride.trainers.hook import Hook
from freeride.trainers.megatron_core import MegatronHook
from freeride.trainers.torch_pipelining import TorchHook

_HOOKS: tuple[type[Hook], ...] = (TorchHook, DeepSpeedHook, MegatronHook)

_hook: Hook | None = None
_refused: set[type] = set()


def attach(trainer: Any) -> None:
    """Signal the bubbles of a torch pipeline schedule, a DeepSpeed engine or a Megatron-Core communicator.

    It never raises: what cannot be hooked gets one warning and trains on untouched. Attaching twice is
    harmless.
    """
    gave_up_in_training = _hook is not None and _hook.removed
    if gave_up_in_training or type(trainer) in _refused:
        return
    try:
        _attach(trainer)
    except Exception as error:
        _refused.add(type(trainer))
        _remove_hook()
        signals.give_up(f"cannot hook {type(trainer).__name__}: {error}")


def detach(trainer: Any) -> None:
    """Undo `attach`. With the last trainer goes every patch, and the connection to the sidecar."""
    with contextlib.suppress(TypeError):  # what cannot be hashed was never attached
        if _hook is not None and trainer in _hook.attached:
            _hook.attached.discard(trainer)
            if not _hook.attached:
                _remove_hook()
                signals.stop()


def _attach(trainer: Any) -> None:
    global _hook
    kind = next((kind for kind in _HOOKS if kind.accepts(trainer)), None)
    if kind is None:
        raise TypeError(
            "it is not a torch.distributed.pipelining schedule, a DeepSpeed PipelineEngine or a "
            "Megatron-Core P2PCommunicator; mark its waits with freeride.bubble instead"
        )
    if isinstance(_hook, kind):
        _hook.install(trainer)
    else:
        _remove_hook()
        _hook = kind()
        _hook.install(trainer)
        _hook.start(trainer)
    _hook.attached.add(trainer)


def _remove_hook() -> None:
    global _hook
    if _hook is not None:
        _hook.remove()
    _hook = None
