"""Results, written so that a reader never sees half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from freeride_workloads.errors import InputError


def check_writable(path: Path) -> None:
    """Refuse a result's path at the start, not after hours of work."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file for the result")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make its folder: {error.strerror}") from error
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path}: cannot be written; choose another place for the result")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    # A rename would replace /dev/stdout, a pipe or a link with a file.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    written = path if in_place else path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with written.open("wb") as stream:
            yield stream
        if not in_place:
            written.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot write the result: {error.strerror}") from error
    finally:
        if not in_place and written.exists():
            written.unlink()
