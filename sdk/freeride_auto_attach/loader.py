"""The loader: a C library that, named by LD_AUDIT, preloads ours into a trainer or a side task."""

from pathlib import Path

LIBRARY_NAME = "libfreeride_loader.so"


def library_path() -> Path | None:
    """The built library, or None if this package was built without a C compiler."""
    path = Path(__file__).with_name(LIBRARY_NAME)
    return path if path.exists() else None
