"""The states of random generators, as plain values that `repr` and `ast.literal_eval` carry."""

import ctypes
import importlib
import random
import sys
from array import array
from collections.abc import Callable, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from freeride import own_code

States = dict[str, Any]
Result = TypeVar("Result")

_GLOBAL = ("random", "numpy.random", "torch")
_MOST_DRAWS = 1000  # of about 5 KiB each


class Generators:
    """The global generators of Python, NumPy and torch on the host, and those that `holders` have."""

    def __init__(self, **holders: object) -> None:
        self._held = {
            f"{role}.{name}": value
            for role, holder in holders.items()
            for name, value in _attributes(holder).items()
            if _is_generator(value)
        }

    def capture(self) -> States:
        imported = {name: sys.modules[name] for name in _GLOBAL if name in sys.modules}
        return {name: _state_of(generator) for name, generator in (imported | self._held).items()}

    def restore(self, states: Mapping[str, Any]) -> None:
        for name, state in states.items():
            if name in _GLOBAL or name in self._held:
                _set_state(importlib.import_module(name) if name in _GLOBAL else self._held[name], state)


def of_program() -> dict[str, object]:
    """As holders: the program's variables, and those of them that are objects with attributes."""
    found = own_code.variables()
    objects = {key: value for key, value in found.items() if not issubclass(type(value), ModuleType | type)}
    return {**objects, "variable": SimpleNamespace(**found)}


class Draws:
    """Makes a series of calls repeatable, though other code uses the same generators between them.

    It notes a generator's state only where a call used it, and the previous such call had left it otherwise.
    """

    def __init__(self, generators: Generators, noted: Mapping[int, States] | None = None) -> None:
        self.noted = dict(noted or {})
        self.overflowed = False
        self._generators = generators
        self._left: States = {}

    def make(self, number: int, call: Callable[[], Result], before: States | None = None) -> Result:
        if number in self.noted:
            self._generators.restore(self.noted[number])
            before = None
        before = before or self._generators.capture()
        try:
            return call()
        finally:
            used = {n: state for n, state in self._generators.capture().items() if state != before.get(n)}
            moved = {n: before[n] for n in used if n in before and before[n] != self._left.get(n)}
            self._left |= used
            if moved and len(self.noted) >= _MOST_DRAWS:
                self.overflowed = True
            elif moved:
                self.noted[number] = moved

    def repeat(self, number: int, call: Callable[[], Result]) -> Result:
        """Make a call that an earlier process made."""
        self._generators.restore(self.noted.get(number, {}))
        self._left = {}
        return call()


def capture_gpus() -> list[bytes]:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return []
    return [_bytes_of(state) for state in torch.cuda.get_rng_state_all()]


def restore_gpus(states: list[bytes]) -> None:
    if states:
        torch = importlib.import_module("torch")
        torch.cuda.set_rng_state_all([_tensor_of(state) for state in states[: torch.cuda.device_count()]])


def _attributes(holder: object) -> Mapping[str, Any]:
    try:
        return dict(object.__getattribute__(holder, "__dict__"))  # a lazy proxy stays asleep
    except (AttributeError, TypeError):
        return {}


def _is_generator(value: object) -> bool:
    kinds = [random.Random]
    if torch := sys.modules.get("torch"):
        kinds += [torch.Generator]
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += [numpy_random.Generator, numpy_random.RandomState]
    return issubclass(type(value), tuple(kinds)) and not isinstance(value, random.SystemRandom)


def _state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        version, words, gauss = generator.getstate()
        return version, array("I", words).tobytes(), gauss
    if hasattr(generator, "manual_seed"):
        return _bytes_of(getattr(generator, "default_generator", generator).get_state())
    if hasattr(generator, "get_state"):
        return _without_arrays(generator.get_state(legacy=False))
    return _without_arrays(generator.bit_generator.state)


def _set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "getstate"):
        generator.setstate((state[0], tuple(array("I", state[1])), state[2]))
    elif hasattr(generator, "manual_seed"):
        getattr(generator, "default_generator", generator).set_state(_tensor_of(state))
    elif hasattr(generator, "get_state"):
        generator.set_state(_with_arrays(state))
    else:
        generator.bit_generator.state = _with_arrays(state)


def _without_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _without_arrays(value) for name, value in state.items()}
    return (state.dtype.str, state.tobytes()) if hasattr(state, "dtype") else state


def _with_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _with_arrays(value) for name, value in state.items()}
    return sys.modules["numpy"].frombuffer(state[1], state[0]).copy() if isinstance(state, tuple) else state


def _bytes_of(tensor: Any) -> bytes:
    return ctypes.string_at(tensor.data_ptr(), tensor.numel())


def _tensor_of(state: bytes) -> Any:
    torch = sys.modules["torch"]
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)
