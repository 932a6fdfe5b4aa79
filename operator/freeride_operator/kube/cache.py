"""A copy of one kind's objects, with indexes."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from freeride_api.fields import Json

T = TypeVar("T")
Parser = Callable[[Json], T | None]  # gives None for what is of no interest
Handler = Callable[[T, T | None, T | None], None]  # gets an item that changed, its old form and its new

_REMEMBERED_DELETIONS = 20_000

log = logging.getLogger(__name__)


class Index(Generic[T]):
    """A cache's items, grouped by the keys that a function gives for each."""

    def __init__(self, keys_of: Callable[[T], Iterable[Hashable]]) -> None:
        self._keys_of = keys_of
        self._groups: dict[Hashable, dict[str, T]] = {}

    def __getitem__(self, key: Hashable) -> list[T]:
        return list(self._groups.get(key, {}).values())

    def count(self, key: Hashable) -> int:
        return len(self._groups.get(key, ()))

    def first(self, key: Hashable) -> T | None:
        """The newest: an object that was replaced under the same name may linger for a moment."""
        return next(reversed(self._groups.get(key, {}).values()), None)

    def update(self, uid: str, old: T | None, new: T | None) -> None:
        for key in set(self._keys_of(old)) if old is not None else ():
            del self._groups[key][uid]
            if not self._groups[key]:
                del self._groups[key]
        if new is not None:
            for key in self._keys_of(new):
                self._groups.setdefault(key, {})[uid] = new


class Cache(Generic[T]):
    """One kind's objects by UID. Watches and our writes' answers feed it in any order; the newest wins."""

    def __init__(self, parse: Parser[T], changed: Handler[T]) -> None:
        self.items: dict[str, T] = {}
        self._parse, self._changed = parse, changed
        self._indexes: list[Index[T]] = []
        self._versions: dict[str, int] = {}
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def index(self, keys_of: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        self._indexes.append(Index(keys_of))
        return self._indexes[-1]

    def has_seen(self, uid: str, version: int) -> bool:
        return self._versions.get(uid, -1) >= version or uid in self._deleted

    def put(self, body: Json) -> None:
        metadata = body["metadata"]
        uid, version = metadata["uid"], int(metadata["resourceVersion"])
        if self.has_seen(uid, version):
            return
        self._versions[uid] = version
        try:
            item = self._parse(body)
        except (KeyError, TypeError, ValueError) as error:
            log.error("cannot read %s/%s: %s", metadata.get("namespace", ""), metadata["name"], error)
        else:
            self.set(uid, item)

    def drop(self, uid: str) -> None:
        self._versions.pop(uid, None)
        self._deleted[uid] = None
        if len(self._deleted) > _REMEMBERED_DELETIONS:
            self._deleted.popitem(last=False)
        self.set(uid, None)

    def keep_only(self, listed: Mapping[str, int], list_version: int) -> None:
        """Drops what a list that is newer than our copy of it does not have."""
        for uid, version in list(self._versions.items()):
            if uid not in listed and version <= list_version:
                self.drop(uid)

    def set(self, uid: str, new: T | None) -> None:
        old = self.items.pop(uid, None)
        if new is not None:
            self.items[uid] = new
        for index in self._indexes:
            index.update(uid, old, new)
        if old != new and (item := old if new is None else new) is not None:
            self._changed(item, old, new)
