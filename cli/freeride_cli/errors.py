"""Errors that the user can mend, shown without a traceback."""

import sys
from importlib.util import find_spec

_EXTRAS = {
    "cli": ("typer", "rich", "pynvml"),
    "api": ("pydantic",),
    "workloads": ("torch", "torchvision"),
    "bench": ("torch", "torchvision", "matplotlib"),
}


class UserError(Exception):
    """The message names the thing, the cause and the remedy."""


def require(extra: str, *more: str) -> None:
    """`more` are modules of that extra which only some options need."""
    if sys.version_info < (3, 11):  # noqa: UP036 (the SDK, and so this entry point, installs on 3.10)
        raise UserError("the command needs Python 3.11 or newer; only the SDK runs on 3.10")
    if missing := [name for name in (*_EXTRAS[extra], *more) if find_spec(name) is None]:
        raise UserError(
            f"this needs {', '.join(missing)}; add the '{extra}' extra: pip install '.[{extra}]' in a clone"
        )
