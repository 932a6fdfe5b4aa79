"""Follows the API server's objects of one kind, with the `kubernetes` package's informer."""

import time
from collections.abc import Callable
from http import HTTPStatus
from types import SimpleNamespace
from typing import Generic, TypeVar

from kubernetes import client, informer

from freeride_api.client import JSON, METADATA, METADATA_LIST, Api
from freeride_api.fields import Json
from freeride_api.kinds import Kind

T = TypeVar("T")


class Informer(Generic[T]):
    """Keeps what `parse` takes from each object, and calls `changed` on its own thread when that differs."""

    def __init__(
        self,
        api: Api,
        kind: Kind,
        parse: Callable[[Json], T],
        changed: Callable[[], None],
        *,
        metadata_only: bool = False,
        watch_seconds: int = 48,
    ) -> None:
        self._api, self._kind, self._parse, self._changed = api, kind, parse, changed
        self._list_type, self._event_type = (METADATA_LIST, METADATA) if metadata_only else (JSON, JSON)
        self._watch_seconds = watch_seconds
        self._by_uid: dict[str, T] = {}
        self._listed = self._broken = False
        shared = informer.SharedInformer(self._request, key_func=lambda body: body["metadata"]["uid"])
        handlers = {"ADDED": self._put, "MODIFIED": self._put, "DELETED": self._drop, "ERROR": self._pause}
        for event, handler in handlers.items():
            shared.add_event_handler(event, handler)
        self.start, self.stop = shared.start, shared.stop

    @property
    def items(self) -> tuple[T, ...] | None:
        """None until the first list has arrived. While the API server is away, what it last said."""
        return tuple(self._by_uid.values()) if self._listed else None

    # The informer parses events as the return type says, and `object` leaves them JSON.
    def _request(self, watch: bool = False, resource_version: str = "", **_: object) -> object:
        if not watch:
            page = self._api.read(self._kind.path(), self._kind.selectors, self._list_type)
            self._broken = False
            metadata = SimpleNamespace(resource_version=page["metadata"]["resourceVersion"])
            return SimpleNamespace(items=page["items"], metadata=metadata)
        if self._broken:  # this has it list again, as after a restore of etcd it must
            raise client.ApiException(HTTPStatus.GONE)
        if not self._listed:
            self._listed = True
            self._changed()
        query = self._kind.selectors | {"resourceVersion": resource_version}
        return self._api.watch(self._kind.path(), query, self._event_type, self._watch_seconds)

    def _put(self, body: Json) -> None:
        uid, item = body["metadata"]["uid"], self._parse(body)
        # The informer would keep all of it, and one pod can take megabytes.
        body.clear()
        body["metadata"] = {"uid": uid}
        if self._by_uid.get(uid) != item:
            self._by_uid[uid] = item
            self._changed()

    def _drop(self, body: Json) -> None:
        self._by_uid.pop(body["metadata"]["uid"], None)
        self._changed()

    def _pause(self, _: Exception) -> None:
        """Left to itself, the informer opens a broken watch again in a tight loop."""
        self._broken = True
        time.sleep(0.25)
