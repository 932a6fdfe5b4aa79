"""The launch gate: a C library that, preloaded, holds a CUDA program's launches until there is a grant."""

from pathlib import Path

LIBRARY_NAME = "libfreeride_gate.so"


def library_path() -> Path | None:
    """The built library, or None if this package was built without a C compiler."""
    path = Path(__file__).with_name(LIBRARY_NAME)
    return path if path.exists() else None
