"""A local copy of a collection, kept by list and watch."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from freeride_api.fields import Json
from freeride_sidecar.cluster.api_server import ApiError, ApiServer

logger = logging.getLogger(__name__)
T = TypeVar("T")

_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class Mirror(Generic[T]):
    """Keeps what `project` takes from each object, and calls `changed` only when that differs."""

    def __init__(
        self,
        api: ApiServer,
        path: str,
        project: Callable[[Json], T],
        changed: Callable[[], None],
        *,
        field_selector: str = "",
        metadata_only: bool = False,
        watch_seconds: int = 48,
    ) -> None:
        self._api, self._path, self._project, self._changed = api, path, project, changed
        self._query = {"fieldSelector": field_selector}
        self._list_type = _METADATA.format("List") if metadata_only else "application/json"
        self._event_type = _METADATA.format("") if metadata_only else "application/json"
        self._watch_seconds = watch_seconds
        # Replaced whole, never changed in place, so that other threads may read it.
        self._by_uid: Mapping[str, T] | None = None

    @property
    def items(self) -> tuple[T, ...] | None:
        """None until the first list has arrived. While the API server is away, what it last said."""
        return None if self._by_uid is None else tuple(self._by_uid.values())

    def run(self, stop: threading.Event) -> None:
        delay_seconds = 0.5
        while not stop.is_set():
            try:
                version = self._list()
                delay_seconds = 0.5
                while not stop.is_set():
                    version = self._follow(version)
            except ApiError as error:
                logger.warning("will list again", extra={"path": self._path, "error": str(error)})
                stop.wait(delay_seconds)
                delay_seconds = min(delay_seconds * 2, 8)

    def _list(self) -> str:
        listing = self._api.read(self._path, self._query, self._list_type)
        self._set({item["metadata"]["uid"]: self._project(item) for item in listing["items"] or ()})
        return str(listing["metadata"]["resourceVersion"])

    def _follow(self, version: str) -> str:
        query = self._query | {"resourceVersion": version}
        for event in self._api.watch(self._path, query, self._event_type, self._watch_seconds):
            kind, item = event["type"], event["object"]
            if kind == "ERROR":
                raise ApiError(f"the watch ended: {item.get('message')}", item.get("code"))
            version = item["metadata"]["resourceVersion"]
            if kind != "BOOKMARK":
                by_uid = dict(self._by_uid or {})
                if kind == "DELETED":
                    by_uid.pop(item["metadata"]["uid"], None)
                else:
                    by_uid[item["metadata"]["uid"]] = self._project(item)
                self._set(by_uid)
        return version

    def _set(self, by_uid: Mapping[str, T]) -> None:
        if by_uid != self._by_uid:
            self._by_uid = by_uid
            self._changed()
