"""Two C libraries that are preloaded into CUDA programs.

The launch gate holds a side task's launches until there is a grant. The observer tells the sidecar when a
trainer has nothing queued on a GPU.
"""

from pathlib import Path

LIBRARY_NAME = "libfreeride_gate.so"
OBSERVER_NAME = "libfreeride_observer.so"


def library_path() -> Path | None:
    """The launch gate, or None if this package was built without a C compiler."""
    return _built(LIBRARY_NAME)


def observer_path() -> Path | None:
    """The observer, or None if this package was built without a C compiler."""
    return _built(OBSERVER_NAME)


def _built(name: str) -> Path | None:
    path = Path(__file__).with_name(name)
    return path if path.exists() else None
