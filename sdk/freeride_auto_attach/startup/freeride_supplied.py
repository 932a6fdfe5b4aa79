"""Lets a Python that has no SDK import the one that lies beside the loader, and nothing else from there."""

import os
import sys

_PACKAGES = ("freeride", "freeride_auto_attach")
_ROOT = os.path.abspath(os.path.join(__file__, "..", "..", ".."))


class _Finder:
    """Comes last, so that whatever the trainer has under these names is found first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in _PACKAGES:
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [_ROOT])


def supply() -> None:
    sys.meta_path.append(_Finder())  # type: ignore[arg-type]
    __import__("freeride_auto_attach").watch_imports()
