"""Faults that the user can mend."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

BAD_INPUT = 2


class InputError(Exception):
    """A file or option cannot be used. The message names it, the cause and the remedy."""


@contextmanager
def reported(program: str) -> Iterator[None]:
    """End the program with a message, in place of a traceback, when its input is at fault."""
    try:
        yield
    except InputError as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        raise SystemExit(BAD_INPUT) from None
