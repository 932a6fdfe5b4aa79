"""kopf's watches, which feed the caches, and the audit that makes up for what they miss.

Only event handlers are used. kopf's others keep state in annotations, or add finalizers that would hold
resources and their namespaces when the operator is gone.
"""

import asyncio
import itertools
import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import kopf

from freeride_api import names
from freeride_api.client import METADATA_LIST, Api, ApiError
from freeride_api.kinds import Kind
from freeride_operator.kube.cache import Cache

_AUDIT_EVERY_TIMEOUTS = 5
_CATCH_UP_SECONDS = 10
_STUCK_SECONDS = 60
# Metadata can hold a whole manifest, in the annotation that `kubectl apply` keeps.
_PAGE_SIZE = 250

log = logging.getLogger(__name__)


class _NoDiffBase(kopf.DiffBaseStorage):
    """A store that keeps nothing. It spares kopf copying every object, and parsing anyone's annotations."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class Watches:
    """Keeps a cache of each kind current, and knows whether the caches can be trusted."""

    def __init__(self, api: Api, caches: Mapping[Kind, Cache[Any]], timeout_seconds: int) -> None:
        self._api, self._caches, self._timeout_seconds = api, caches, timeout_seconds
        self._relisted = asyncio.Event()
        self._behind_since: float | None = None
        self.synced = False

    @property
    def stuck(self) -> bool:
        """The API server answers, yet a watch has long failed to bring what it holds."""
        patience = 3 * self._timeout_seconds + _STUCK_SECONDS
        return self._behind_since is not None and time.monotonic() - self._behind_since > patience

    async def run(self) -> None:
        """Runs kopf, until SIGTERM or SIGINT."""
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(kopf.login_via_client)
        for kind in self._caches:
            self._feed(registry, kind)
        # Without this kopf looks the user up, and a container's UID may have no name.
        os.environ.setdefault("POD_ID", "freeride-operator")
        await kopf.operator(registry=registry, settings=self._settings(), clusterwide=True, standalone=True)

    async def await_definitions(self) -> None:
        """Waits for our CRDs. kopf looks for them once, and Helm starts us while it installs them."""
        ours = {kind.plural for kind in self._caches if kind.api_version == names.API_VERSION}
        while True:
            try:
                groups = (await asyncio.to_thread(self._api.read, "/apis"))["groups"]
                served = (await asyncio.to_thread(self._api.read, f"/apis/{names.API_VERSION}"))["resources"]
                if {names.GROUP, *ours} <= {each["name"] for each in groups + served}:
                    return
            except ApiError as error:
                log.warning("waiting for the definitions of %s: %s", names.API_VERSION, error)
            await asyncio.sleep(1)

    async def audit(self) -> None:
        """Catches up regularly, and after each gap in a watch: kopf does not tell what was deleted in it."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._relisted.wait(), _AUDIT_EVERY_TIMEOUTS * self._timeout_seconds)
                await asyncio.sleep(1)
            self._relisted.clear()
            await self.catch_up()

    async def catch_up(self) -> None:
        """Returns once the caches hold all that the API server held when it was called."""
        while True:
            try:
                unseen = [entry for kind in self._caches for entry in await self._compare(kind)]
            except ApiError as error:
                log.warning("cannot list: %s", error)
                self._behind_since = None
                await asyncio.sleep(1)
                continue
            began = time.monotonic()
            while unseen and time.monotonic() - began < _CATCH_UP_SECONDS:
                await asyncio.sleep(0.05)
                unseen = [(cache, uid, at) for cache, uid, at in unseen if not cache.has_seen(uid, at)]
            if not unseen:
                self.synced, self._behind_since = True, None
                return
            self._behind_since = self._behind_since or began
            log.warning("the watches have yet to bring %d objects", len(unseen))

    async def _compare(self, kind: Kind) -> list[tuple[Cache[Any], str, int]]:
        """Lists a kind, drops from its cache what is gone, and returns the versions that the cache lacks."""
        cache, listed, query = self._caches[kind], {}, kind.selectors | {"limit": str(_PAGE_SIZE)}
        while True:
            page = await asyncio.to_thread(self._api.read, kind.path(), query, METADATA_LIST)
            for item in page["items"] or ():
                listed[item["metadata"]["uid"]] = int(item["metadata"]["resourceVersion"])
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                break
        cache.keep_only(listed, int(page["metadata"]["resourceVersion"]))
        return [(cache, uid, version) for uid, version in listed.items() if not cache.has_seen(uid, version)]

    def _feed(self, registry: kopf.OperatorRegistry, kind: Kind) -> None:
        cache = self._caches[kind]

        @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)
        async def feed(event: Any, **_: Any) -> None:
            if event["type"] == "DELETED":
                cache.drop(event["object"]["metadata"]["uid"])
            else:
                cache.put(event["object"])
            if event["type"] is None and self.synced:
                self._relisted.set()

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True
        settings.posting.enabled = False
        # kopf strips its finalizer from whatever it watches, and other operators use the default name.
        settings.persistence.finalizer = f"{names.GROUP}/unused"
        settings.persistence.diffbase_storage = _NoDiffBase()
        settings.persistence.progress_storage = kopf.MultiProgressStorage([])
        settings.networking.error_backoffs = itertools.repeat(1)
        settings.networking.request_timeout = 60
        settings.networking.connect_timeout = 5
        # A page is held several times over while it is parsed, and one object can take 1.5 MB.
        settings.watching.chunk_size = 20
        # A watch that the server has not ended on time is dead, whatever the socket says.
        settings.watching.server_timeout = self._timeout_seconds
        settings.watching.client_timeout = self._timeout_seconds * 1.2
        settings.queueing.idle_timeout = 0.5
        for kind in self._caches:
            if kind.labels:
                settings.watching.label_selectors[kind.api_version, kind.plural] = kind.labels
            if kind.fields:
                settings.watching.field_selectors[kind.api_version, kind.plural] = kind.fields
        return settings
