"""Calls `freeride.attach` for a trainer that does not, as it builds its schedule.

It runs as Python starts, if FREERIDE_AUTO_ATTACH is 1: by `freeride_auto_attach.pth` where the SDK is
installed, and by the loader where it is not. That is every Python process in a trainer's container, so it
stands apart from the SDK and imports nothing until it is needed.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_TRAINER_CLASSES = {
    "torch.distributed.pipelining.schedules": ("PipelineScheduleSingle", "PipelineScheduleMulti"),
    "deepspeed.runtime.pipe.engine": ("PipelineEngine",),
    "megatron.core.pipeline_parallel.p2p_communication": ("P2PCommunicator",),
}


def watch_imports() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Notices the import of a trainer's module, and gives it a `_Loader`."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _TRAINER_CLASSES or name in self._finding:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec: Any = None if name in sys.modules else find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)
        found: ModuleSpec | None = spec
        return found


class _Loader:
    """Loads a trainer's module as usual, then has its classes attach when they are built."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ is not None:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        try:
            for name in _TRAINER_CLASSES[module.__name__]:
                _attach_when_built(getattr(module, name))
        except Exception as error:
            _warn(error)


def _attach_when_built(trainer_class: Any) -> None:
    import functools

    build = trainer_class.__init__

    @functools.wraps(build)
    def build_and_attach(self: Any, /, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        try:
            _import_sdk().attach(self)
        except Exception as error:
            _warn(error)

    trainer_class.__init__ = build_and_attach


def _import_sdk() -> Any:
    """The user may have a module of the same name, which is not for us to run."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    spec = find_spec("freeride")
    folders = list(spec.submodule_search_locations or ()) if spec else []
    if spec and not all(PathFinder.find_spec(part, folders) for part in ("wire", "signals", "step_gate")):
        raise ImportError(f"{spec.origin or folders[0]} hides the SDK; give it another name")
    return __import__("freeride")


_warned: set[str] = set()


def _warn(error: Exception) -> None:
    import logging

    if str(error) not in _warned:
        _warned.add(str(error))
        logging.getLogger("freeride").warning("FreeRide cannot attach to this trainer by itself: %s", error)
