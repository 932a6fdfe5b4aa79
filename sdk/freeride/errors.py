"""Errors whose message says all that a user needs."""

import sys
from types import TracebackType


class CannotResumeError(ValueError):
    """A checkpoint cannot be used. If nothing catches this, the program ends with one line."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = _show


def _show(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, CannotResumeError):
        print(f"FreeRide: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)
