"""Results, written so that a reader never sees half of one."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from freeride_workloads.errors import InputError


def check_writable(path: Path) -> None:
    """Refuse a result's path at the start, not after hours of work."""
    if os.path.isdir(path):
        raise InputError(f"{path}: is a folder; name a file for the result")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make its folder: {error.strerror}") from error
    if len(os.fsencode(path.name)) > os.pathconf(path.parent, "PC_NAME_MAX") > 0:
        raise InputError(f"{path}: its name is too long; choose a shorter one")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path}: cannot be written; choose another place for the result")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    # A rename would replace /dev/stdout, a pipe or a link with a file.
    in_place = os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))
    # Not named after the result, whose name may be as long as names can be.
    written = path if in_place else path.with_name(f".{hashlib.sha256(bytes(path)).hexdigest()[:16]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with written.open("wb") as stream:
            yield stream
        if not in_place:
            _move(written, path)
    except OSError as error:
        raise InputError(f"{path}: cannot write the result: {error.strerror or error}") from error
    finally:
        if not in_place and os.path.exists(written):
            written.unlink()


def _move(written: Path, path: Path) -> None:
    try:
        written.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        # An object store cannot rename or overwrite, but shows a file only once it is whole.
        path.unlink(missing_ok=True)
        shutil.copyfile(written, path)
