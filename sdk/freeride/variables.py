"""What a loop with `resume=True` carries from step to step in its variables, such as a list of results."""

import ctypes
import dis
import pickle
import sys
import threading
import time
import zlib
from collections import deque
from pathlib import Path
from typing import Any

from freeride import opened_files, own_code
from freeride.fingerprints import fingerprint, is_array, sketch

_SCALARS = (type(None), int, float, complex, str, bytes, tuple)
_CONTAINERS = (list, dict, set, deque, bytearray)
_THREADS_WAIT_SECONDS = 1
_WHOLE_ARRAY_BYTES = 1 << 26


class Variables:
    """The plain data and arrays that the program has when its loop begins. Those that change are saved."""

    def __init__(self) -> None:
        found = own_code.variables().items()
        self._before = {key: (id(value), _checksum(value)) for key, value in found if _is_data(value)}
        self.doubts: list[str] = []  # about the latest `save`
        self._loaded: dict[str, tuple[bool, bytes]] = {}
        self._unsettled: dict[str, object] = {}

    def save(self, path: Path) -> None:
        self.doubts = [f"the thread {name} may have been at work on earlier steps" for name in _wait()]
        saved, assigned = {}, _assigned()
        for key, value in own_code.variables().items():
            name = key.rpartition(".")[2]
            if _is_in_transaction(value):
                self.doubts.append(f"`{name}` had an open transaction; commit in each step")
            if _is_mapped(value):
                value.flush()
            if key not in self._before or self._before[key] == (id(value), _checksum(value)):
                continue
            in_place = self._before[key][0] == id(value) and not isinstance(value, _SCALARS)
            if (in_place or key in assigned) and (pickled := _pickled(value)):
                saved[key] = in_place, pickled
            elif not isinstance(value, bool):  # as a signal's handler sets
                self.doubts.append(f"`{name}` has changed and cannot be saved; give the loop save and load")
        path.write_bytes(pickle.dumps(saved) if saved else b"")

    def load(self, path: Path) -> None:
        self._loaded = pickle.loads(path.read_bytes()) if path.is_file() and path.stat().st_size else {}

    def restore(self) -> None:
        """Call once the items have been read again. What that has changed is theirs, and stays."""
        present = own_code.variables()
        for key, (in_place, pickled) in self._loaded.items():
            value, now = pickle.loads(pickled), present.get(key)
            if self._before.get(key, (id(now), _checksum(now))) != (id(now), _checksum(now)):
                self._unsettled |= {} if _is_same(now, value) else {key: value}
            elif in_place and type(now) is type(value):
                _fill(now, value)
            else:
                _assign(key, value)
        self._loaded = {}

    def settle(self) -> list[str]:
        """Call after a fetch, which the checkpoint may have followed. It gives doubts, once."""
        unsettled, self._unsettled = self._unsettled, {}
        return [
            f"both the items and the steps change `{key.rpartition('.')[2]}`; give each its own"
            for key, value in unsettled.items()
            if not _is_same(own_code.variables().get(key), value)
        ]


def emptied_map() -> str:
    """The file of a memory map that the program has just made anew."""
    maps = filter(_is_mapped, own_code.variables().values())
    paths = (str(each.filename) for each in maps)
    return next((path for path in paths if opened_files.was_emptied(path)), "")


def _is_mapped(value: Any) -> bool:
    return is_array(value) and type(value).__name__ == "memmap" and value.mode in ("w+", "r+")


def _is_in_transaction(value: Any) -> bool:
    sqlite = sys.modules.get("sqlite3")
    if sqlite is None or not issubclass(type(value), sqlite.Connection | sqlite.Cursor):
        return False
    try:
        return bool(getattr(value, "connection", value).in_transaction)
    except sqlite.Error:  # it is closed
        return False


def _is_data(value: object) -> bool:
    if is_array(value):
        return type(value).__name__ != "memmap"
    return issubclass(type(value), _SCALARS + _CONTAINERS)


def _checksum(value: Any) -> int:
    if type(value).__name__ == "ndarray" and value.nbytes <= _WHOLE_ARRAY_BYTES:
        return zlib.crc32(value.tobytes())
    return fingerprint(sketch(value))[0]


def _is_same(one: object, other: object) -> bool:
    return one == other if isinstance(one, set) else _checksum(one) == _checksum(other)


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value) if _is_data(value) else b""
    except Exception:  # an object's own code may raise anything
        return b""


def _fill(target: Any, value: Any) -> None:
    if is_array(target):
        (target.data if hasattr(target, "detach") else target)[...] = value
    else:
        target.clear()
        (target.update if isinstance(target, dict | set) else target.extend)(value)


def _assigned() -> set[str]:
    """The variables that the functions around the loop assign to themselves."""
    return {
        own_code.key(frame, name)
        for frame in own_code.frames()
        for instruction in dis.get_instructions(frame.f_code)
        if instruction.opname.startswith(("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"))
        for name in (instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval])
    }


def _assign(key: str, value: object) -> None:
    scope, _, name = key.rpartition(".")
    frame = next((frame for frame in own_code.frames() if own_code.key(frame, name) == key), None)
    if frame is not None and scope != frame.f_code.co_name:
        frame.f_globals[name] = value
    elif frame is not None:
        frame.f_locals[name] = value
        if sys.version_info < (3, 13):  # where `f_locals` is a copy
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def _wait() -> list[str]:
    """Give other threads a moment to finish what the steps handed them. Name those that do not."""
    deadline = time.monotonic() + _THREADS_WAIT_SECONDS
    while (busy := _busy_threads()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return busy


def _busy_threads() -> list[str]:
    tops = sys._current_frames()
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    return [
        thread.name
        for thread in others
        if thread is not threading.main_thread()
        and any(map(_is_at_work, own_code.stack(tops.get(thread.ident or 0))))
    ]


def _is_at_work(frame: Any) -> bool:
    if frame.f_globals.get("__name__") != "concurrent.futures.thread":
        return own_code.is_own(frame)
    local = frame.f_locals
    queue = local.get("work_queue")
    return local.get("work_item") is not None or (queue is not None and not queue.empty())
