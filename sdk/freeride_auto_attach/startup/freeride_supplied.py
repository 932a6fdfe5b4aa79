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


class _FolderFinder:
    """Comes first, for a mere folder named `freeride`, which Python would take for an empty package."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "freeride":
            return None
        from importlib.machinery import PathFinder

        theirs, ours = PathFinder.find_spec(name), PathFinder.find_spec(name, [_ROOT])
        if theirs is None or theirs.origin or ours is None or ours.submodule_search_locations is None:
            return None
        ours.submodule_search_locations += theirs.submodule_search_locations or ()  # its modules stay
        return ours


def supply() -> None:
    sys.meta_path.insert(0, _FolderFinder())  # type: ignore[arg-type]
    sys.meta_path.append(_Finder())  # type: ignore[arg-type]
    __import__("freeride_auto_attach").watch_imports()
