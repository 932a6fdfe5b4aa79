"""The side task's own code, as opposed to its libraries: its frames, its variables and its source."""

import ast
import inspect
import linecache
import os
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import Any

_COUNTERS = ("enumerate", "zip", "zip_longest", "islice")
_PASSERS = ("steps", "tqdm", "iter")


@cache
def _libraries() -> tuple[str, ...]:
    folders = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), os.path.dirname(__file__))
    return ("<frozen ", *(folder + os.sep for folder in folders))


def is_library(path: str) -> bool:
    return path.startswith(_libraries()) or "/site-packages/" in path or "/dist-packages/" in path


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_own(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "__main__" or not is_library(frame.f_code.co_filename)


def frames() -> Iterator[FrameType]:
    """Those that led to this call, innermost first."""
    return filter(is_own, stack(inspect.currentframe()))


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def key(frame: FrameType, name: str) -> str:
    """What `variables` calls a name that this frame uses."""
    code = frame.f_code
    is_local = is_function(frame) and name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return f"{code.co_name if is_local else frame.f_globals.get('__name__')}.{name}"


def variables() -> dict[str, Any]:
    """The local and global variables of `frames`."""
    found: dict[str, Any] = {}
    for frame in frames():
        local = frame.f_locals
        for name, value in (frame.f_globals | dict(local)).items():
            if not name.startswith("__"):
                found.setdefault(key(frame, name), value)
        if is_function(frame) and isinstance(local, dict):
            local.clear()  # a copy, which would keep alive what the function lets go of
    return found


@cache
def syntax(filename: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):  # the file has been edited since it was loaded
        return ast.parse("")


def is_repeated() -> bool:
    """Whether the program has reached this call from the body of a `for` or a `while`."""
    return any(
        isinstance(node, ast.For | ast.While)
        and node.lineno < node.body[0].lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0)
        for frame in frames()
        for node in ast.walk(syntax(frame.f_code.co_filename))
    )


def counter_around_steps() -> str:
    """The name of a call such as `enumerate` that is given the `steps` which the program is calling now."""
    frame = next(frames(), None)
    if frame is None:
        return ""
    tree, line = syntax(frame.f_code.co_filename), frame.f_lineno
    around = [node for node in ast.walk(tree) if _spans(node, line)]
    scope = [tree, *(node for node in around if isinstance(node, ast.FunctionDef))][-1]
    names: set[str] = set()

    def has_steps(node: ast.AST) -> bool:
        return any(
            (_called(part) == "steps" and part in around)
            or (isinstance(part, ast.Name) and part.id in names and part.lineno > line)
            for part in ast.walk(node)
        )

    for node in around:
        if isinstance(node, ast.Assign) and _called(node.value) in _PASSERS and has_steps(node.value):
            names |= {target.id for target in node.targets if isinstance(target, ast.Name)}
    calls = (node for node in ast.walk(scope) if _called(node) in _COUNTERS and has_steps(node))
    return next(map(_called, calls), "")


def _spans(node: Any, line: int) -> bool:
    return hasattr(node, "lineno") and bool(node.lineno <= line <= node.end_lineno)


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", "") or getattr(function, "attr", "")
