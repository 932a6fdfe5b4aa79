"""Wrappers around other people's functions, which can all be taken off again."""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class Patches:
    def __init__(self) -> None:
        self._made: dict[tuple[Any, str], tuple[Any, Any]] = {}

    def wrap(self, owner: Any, name: str, around: Function) -> None:
        """Have `around(original, *args, **kwargs)` called in place of a module's or a class's function."""
        if isinstance(owner, type):
            owner = next((base for base in owner.__mro__ if name in vars(base)), owner)
        self.replace(owner, name, lambda original: wrapped(original, around))

    def replace(self, owner: Any, name: str, change: Callable[[Any], Any]) -> None:
        """Replace an attribute with `change(attribute)`, unless that has been done."""
        if (owner, name) not in self._made:
            original = getattr(owner, name)
            ours = change(original)
            setattr(owner, name, ours)
            self._made[owner, name] = original, ours

    def undo(self) -> None:
        while self._made:
            (owner, name), (original, ours) = self._made.popitem()
            # If someone has since wrapped ours, restoring would remove theirs too. Ours then just passes on.
            if vars(owner).get(name) is ours:
                setattr(owner, name, original)


def wrapped(original: Function, around: Function) -> Function:
    if not callable(original):
        raise TypeError(f"{original!r} is not a function")

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return wrapper
