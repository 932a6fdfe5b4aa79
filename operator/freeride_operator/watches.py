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
from typing import Any

import kopf

from freeride_api import names
from freeride_api.fields import Json
from freeride_operator.api import WATCHED, Api, ApiError, Kind, UnavailableError
from freeride_operator.cache import Cache

_AUDIT_EVERY_TIMEOUTS = 5
_CATCH_UP_SECONDS = 10

log = logging.getLogger(__name__)


class _NoDiffBase(kopf.DiffBaseStorage):
    """Spares kopf copying and comparing every object, and parsing annotations that anyone can write."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


async def login() -> kopf.ConnectionInfo:
    """Reads the service account's token, or else the kubeconfig, afresh."""
    info = await asyncio.to_thread(kopf.login_via_client, logger=log, settings=kopf.OperatorSettings())
    if info is None:
        raise kopf.LoginError("the kubernetes package is missing; install freeride-k8s[operator]")
    return info


class Watches:
    def __init__(self, client: Api, caches: Mapping[Kind, Cache[Any]], timeout_seconds: int) -> None:
        self._api = client
        self._caches = caches
        self._timeout_seconds = timeout_seconds
        self._relisted = asyncio.Event()
        self._behind_since: float | None = None
        self.synced = False

    @property
    def stuck(self) -> bool:
        """The API server answers, yet a watch has long failed to bring what it holds."""
        patience = 3 * self._timeout_seconds + 60
        return self._behind_since is not None and time.monotonic() - self._behind_since > patience

    async def run(self) -> None:
        """Returns on SIGTERM or SIGINT."""
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        async def log_in(**_: Any) -> kopf.ConnectionInfo:
            return await login()

        for kind in WATCHED:
            self._feed(registry, kind)
        # Without this kopf looks the user up, and a container's UID may have no name.
        os.environ.setdefault("POD_ID", "freeride-operator")
        await kopf.operator(registry=registry, settings=self._settings(), clusterwide=True, standalone=True)

    async def await_definitions(self) -> None:
        """kopf looks for the resources once, and Helm starts us while it is still installing them."""
        ours = {kind.plural for kind in WATCHED if kind.api_version == names.API_VERSION}
        while True:
            try:
                groups = (await self._api.get("/apis"))["groups"]
                served = (await self._api.get(f"/apis/{names.API_VERSION}"))["resources"]
                if ours <= {each["name"] for each in served} and any(
                    each["name"] == names.GROUP for each in groups
                ):
                    return
            except (ApiError, UnavailableError) as error:
                log.warning("waiting for the definitions of %s: %s", names.API_VERSION, error)
            await asyncio.sleep(1)

    async def audit_regularly(self) -> None:
        """After a gap in a watch kopf lists again, but never tells of what was deleted in the gap."""
        while True:
            try:
                async with asyncio.timeout(_AUDIT_EVERY_TIMEOUTS * self._timeout_seconds):
                    await self._relisted.wait()
                await asyncio.sleep(1)
            except TimeoutError:
                pass
            self._relisted.clear()
            await self.catch_up()

    async def catch_up(self) -> None:
        """Returns once the caches hold all that the API server held when it was called."""
        while True:
            try:
                unseen = [entry for kind in WATCHED for entry in await self._audit(kind)]
            except (ApiError, UnavailableError) as error:
                log.warning("cannot list: %s", error)
                self._behind_since = None
                await asyncio.sleep(1)
                continue
            began = time.monotonic()
            while unseen and time.monotonic() - began < _CATCH_UP_SECONDS:
                await asyncio.sleep(0.05)
                unseen = [
                    (cache, uid, version)
                    for cache, uid, version in unseen
                    if not cache.has_seen(uid, version)
                ]
            if not unseen:
                self.synced, self._behind_since = True, None
                return
            self._behind_since = self._behind_since or began
            log.warning("the watches have yet to bring %d objects", len(unseen))

    async def _audit(self, kind: Kind) -> list[tuple[Cache[Any], str, int]]:
        cache, listed, version = self._caches[kind], {}, 0
        async for page in self._api.list_metadata(kind):
            version = int(page["metadata"]["resourceVersion"])
            for item in page["items"] or ():
                listed[item["metadata"]["uid"]] = int(item["metadata"]["resourceVersion"])
        cache.keep_only(listed, version)
        return [(cache, uid, version) for uid, version in listed.items() if not cache.has_seen(uid, version)]

    def _feed(self, registry: kopf.OperatorRegistry, kind: Kind) -> None:
        cache = self._caches[kind]

        @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)
        async def feed(event: Any, **_: Any) -> None:
            body: Json = event["object"]
            if event["type"] == "DELETED":
                cache.drop(body["metadata"]["uid"])
                return
            cache.put(body)
            if event["type"] is None and self.synced:
                self._relisted.set()

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True
        settings.posting.enabled = False
        # kopf strips its finalizer from whatever it watches, and other operators use the default name.
        settings.persistence.finalizer = f"{names.GROUP}/unused"
        settings.persistence.diffbase_storage = _NoDiffBase()
        settings.networking.error_backoffs = itertools.repeat(1)
        settings.networking.request_timeout = 60
        settings.networking.connect_timeout = 5
        # A page is held several times over while it is parsed, and one object can take 1.5 MB.
        settings.watching.chunk_size = 20
        # A watch that the server has not ended on time is dead, whatever the socket says.
        settings.watching.server_timeout = self._timeout_seconds
        settings.watching.client_timeout = self._timeout_seconds * 1.2
        settings.queueing.idle_timeout = 0.5
        for kind in WATCHED:
            if kind.label:
                settings.watching.label_selectors[kind.api_version, kind.plural] = kind.label
            if kind.fields:
                settings.watching.field_selectors[kind.api_version, kind.plural] = kind.fields
        return settings
