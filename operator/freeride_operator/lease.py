"""One operator writes at a time. The lease is renewed only for a write, so an idle operator makes none."""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from freeride_api.fields import Json
from freeride_operator.api import LEASES, Api, ApiError, UnavailableError

NAME = "freeride-operator"

# The difference between these two is the allowance for clock skew and for requests in flight.
_DURATION_SECONDS = 15
_USABLE_SECONDS = 8
_POLL_SECONDS = 1

log = logging.getLogger(__name__)


class Lease:
    def __init__(self, api: Api, namespace: str, identity: str) -> None:
        self._api = api
        self._namespace = namespace
        self._identity = identity
        self._ours: Json | None = None
        self._usable_until = 0.0

    @property
    def held(self) -> bool:
        return time.monotonic() < self._usable_until

    async def acquire(self) -> bool:
        """Waits for the lease. True if another operator may have written since this one last held it."""
        taken_over = False
        while True:
            began = time.monotonic()
            try:
                if self._ours is not None:
                    self._ours = await self._api.replace(
                        LEASES, self._ours | {"spec": self._spec(self._identity)}
                    )
                else:
                    self._ours, taken_over = await self._take(), True
                if self._ours is not None:
                    self._usable_until = began + _USABLE_SECONDS
                    return taken_over
            except (ApiError, UnavailableError) as error:
                self._ours = None
                if not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                    log.warning("cannot take the lease %s/%s: %s", self._namespace, NAME, error)
            await asyncio.sleep(_POLL_SECONDS)

    async def release(self) -> None:
        self._usable_until = 0
        if self._ours is not None:
            with contextlib.suppress(ApiError, UnavailableError):
                await self._api.replace(LEASES, self._ours | {"spec": self._spec("")})

    async def _take(self) -> Json | None:
        try:
            lease = await self._api.get(LEASES.path(self._namespace, NAME))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            metadata = {"name": NAME, "namespace": self._namespace}
            return await self._api.create(LEASES, {"metadata": metadata, "spec": self._spec(self._identity)})
        spec = lease["spec"]
        if spec.get("holderIdentity", "") not in ("", self._identity):
            age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
            if age < timedelta(seconds=spec["leaseDurationSeconds"]):
                return None
        return await self._api.replace(LEASES, lease | {"spec": self._spec(self._identity)})

    @staticmethod
    def _spec(holder: str) -> Json:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        return {"holderIdentity": holder, "leaseDurationSeconds": _DURATION_SECONDS, "renewTime": now}
