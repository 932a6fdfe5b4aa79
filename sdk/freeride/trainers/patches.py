"""Wrappers around other people's functions, which can all be taken off again."""

import functools
import operator
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

Function = Callable[..., Any]


class Patches:
    """The functions that a hook has replaced, kept so that they can be put back."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, str], tuple[Any, Any]] = {}

    def wrap(self, owner: Any, name: str, around: Function) -> None:
        """Have `around(original, *args, **kwargs)` called in place of a module's or a class's function."""
        if isinstance(owner, type):
            owner = next((base for base in owner.__mro__ if name in vars(base)), owner)

        def change(original: Function) -> Function:
            if not callable(original):
                raise TypeError(f"{original!r} is not a function")
            is_reexported = isinstance(owner, ModuleType) and original.__module__ != owner.__name__
            return StandIn(original, around) if is_reexported else _wrapped(original, around)

        self.replace(owner, name, change)

    def replace(self, owner: Any, name: str, change: Callable[[Any], Any]) -> None:
        """Replace an attribute with `change(attribute)`, unless that has been done."""
        if (owner, name) not in self._made:
            # As it is stored: looking up a method of a class written in C++ gives a plain function.
            original = vars(owner)[name] if name in vars(owner) else getattr(owner, name)
            ours = change(original)
            setattr(owner, name, ours)
            self._made[owner, name] = original, ours

    def undo(self) -> None:
        while self._made:
            (owner, name), (original, ours) = self._made.popitem()
            # If someone has since wrapped ours, restoring would remove theirs too. Ours then just passes on.
            if vars(owner).get(name) is ours:
                setattr(owner, name, original)


class StandIn:
    """Wraps a function that stays known by its own name elsewhere, or by its hash.

    A plain wrapper could not be pickled, since that name does not lead to it. Nor would it find the entries
    that torch keeps for an operator.
    """

    __wrapped__: Function

    def __init__(self, original: Function, around: Function) -> None:
        functools.update_wrapper(self, original)
        self._around = around

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`inspect` and `help` ask `isinstance` whether it is a function."""
        return self.__wrapped__.__class__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return other is self or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is unpickled as the original, so the reader needs no FreeRide."""
        return operator.getitem, ((self.__wrapped__,), 0)

    def __copy__(self) -> "StandIn":
        return self

    def __deepcopy__(self, _: object) -> "StandIn":
        return self


def _wrapped(original: Function, around: Function) -> Function:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return wrapper
