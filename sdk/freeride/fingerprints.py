"""Cheap checksums of a loop's items, which are the same in every process that has the same items."""

import itertools
import os
import zlib
from collections import deque
from collections.abc import Mapping
from typing import Any

_SAMPLED_NUMBERS = 32
_DEEPEST = 6
_SKETCHED_MEMBERS = 4096


def fingerprint(value: object, so_far: int = 0) -> tuple[int, bool]:
    """Add `value` to a checksum. Also say whether it is plain: text, numbers, paths and their containers.

    Arrays count by a sample of their numbers, and other objects by their type alone.
    """
    pieces: list[object] = []
    plain = _describe(value, pieces, _DEEPEST)
    return zlib.crc32(ascii(pieces).encode(), so_far), plain


def is_array(value: object) -> bool:
    kind = type(value)
    return kind.__name__ in ("ndarray", "memmap", "Tensor") and kind.__module__ in ("numpy", "torch")


def sketch(value: Any, members: int = _SKETCHED_MEMBERS, depth: int = _DEEPEST // 2) -> object:
    """For the fingerprint of data of any size: containers count by their length and some members."""
    if type(value) is bytearray:
        return bytes(value)
    if not issubclass(type(value), list | tuple | dict | set | deque):
        return value
    every = itertools.islice(
        value.values() if isinstance(value, dict) else value, 0, None, len(value) // members + 1
    )
    share = max(members // (len(value) or 1), 8)
    return [len(value), *(sketch(member, share, depth - 1) for member in (list(every) if depth else ()))]


def _describe(value: Any, pieces: list[object], depth: int) -> bool:
    if value is None or isinstance(value, str | int | float | complex | range):
        pieces.append(value)
    elif isinstance(value, bytes):
        pieces.append(zlib.crc32(value))
    elif isinstance(value, os.PathLike):
        pieces.append(os.fspath(value))
    elif depth and isinstance(value, list | tuple | Mapping):
        members = [*value.items()] if isinstance(value, Mapping) else value
        pieces.append(len(members))
        return sum(not _describe(member, pieces, depth - 1) for member in members) == 0
    else:
        pieces.append(_sample(value))
        return False
    return True


def _sample(value: Any) -> object:
    kind = type(value)
    if (kind.__module__, kind.__name__) == ("torch", "Tensor"):
        # Reading a GPU's tensor would wait for the GPU.
        if not value.is_cpu or value.is_nested or value.is_quantized or str(value.layout) != "torch.strided":
            return kind.__name__
        flat = value.detach().reshape(-1)
    elif kind.__module__ == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject:
        flat = value.reshape(-1)
    else:
        return kind.__name__
    return flat[:: len(flat) // _SAMPLED_NUMBERS + 1].tolist()
