"""The files that a side task opens, as Python's audit events tell, and whether its inputs have changed."""

import contextlib
import os
import re
import sys
import zlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from freeride import own_code
from freeride.ownership import DIRECTORY_VARIABLE

_MOST_FILES = 256
_BLOCK_BYTES, _MOST_BLOCKS = 1 << 14, 64
# The system's files, credentials and caches change whatever the work.
_INCIDENTAL = re.compile(
    r"^/(proc|sys|dev|run|var/run)/|^/etc/(hosts|hostname|resolv\.conf)$|/secrets?/|/torchinductor_|\.pyc?$"
)

appended: dict[str, int] = {}  # the size of each when it was first opened
_read: dict[str, int | None] = {}  # the checksum of each, once it has been asked for
_written: dict[str, int] = {}  # the flags that each was opened with


def watch() -> None:
    """An audit hook cannot be removed, so only a task with a checkpoint folder gets one."""
    if folder := os.environ.get(DIRECTORY_VARIABLE):
        ignored = (os.path.join(os.path.abspath(folder), "checkpoint-"), os.path.expanduser("~/."))

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in ("open", "os.remove", "os.rename"):
                with contextlib.suppress(Exception):  # or the program's own call would fail
                    name = arguments[1 if event == "os.rename" else 0]
                    _note(name, arguments[2] if event == "open" else os.O_WRONLY, ignored)

        sys.addaudithook(hook)


def _note(name: Any, flags: int, ignored: tuple[str, ...]) -> None:
    if isinstance(name, int):
        return
    path = os.path.abspath(os.fsdecode(name))
    if path.startswith(ignored) or _INCIDENTAL.search(path) or own_code.is_library(path):
        return
    if flags & (os.O_WRONLY | os.O_RDWR):
        if path in _read or len(_written) < 100 * _MOST_FILES:
            _written[path] = _written.get(path, 0) | flags
        if flags & os.O_APPEND and path not in appended and len(appended) < _MOST_FILES:
            appended[path] = os.path.getsize(path) if os.path.isfile(path) else 0
    elif len(_read) < _MOST_FILES and os.path.isfile(path):
        _read.setdefault(path, None)


def was_emptied(path: str) -> bool:
    emptied = (name for name, flags in list(_written.items()) if flags & os.O_TRUNC)
    return os.path.realpath(path) in map(os.path.realpath, emptied)


def inputs() -> dict[str, int]:
    """Checksums of the files that were only read or imported, as they were when first asked for."""
    for name, module in list(sys.modules.items()):
        source = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(source, str) and not name.startswith("__") and not own_code.is_library(source):
            _read.setdefault(source, None)
    for path in [path for path, known in list(_read.items()) if known is None and path not in _written]:
        _read[path] = _checksum(path)
    return {path: known for path, known in list(_read.items()) if known is not None and path not in _written}


def changed(earlier: Mapping[str, int]) -> str:
    """One of the earlier `inputs` that now holds something else. If there is none, they stay inputs."""
    for path, known in earlier.items():
        if path not in _written and (_read.get(path) or _checksum(path)) not in (known, None):
            return path
    _read.update(earlier)
    return ""


def _checksum(path: str) -> int | None:
    """Of a large file, its size and evenly spread blocks. Its time would change with each copy."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            checksum = zlib.crc32(b"%d" % size)
            starts = range(0, size, max(_BLOCK_BYTES, size // _MOST_BLOCKS))
            for start in (*starts, max(size - _BLOCK_BYTES, 0)):
                checksum = zlib.crc32(os.pread(file.fileno(), _BLOCK_BYTES, start), checksum)
            return checksum
    except OSError:
        return None
