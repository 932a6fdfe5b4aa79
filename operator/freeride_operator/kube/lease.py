"""The Lease that lets one operator write at a time."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from freeride_api.client import NETWORK_SECONDS, Api, ApiError
from freeride_api.fields import Json
from freeride_api.kinds import LEASES

NAME = "freeride-operator"

# The most that the API server gives any write. Admission webhooks may need all of it.
REQUEST_SECONDS = 34
_WRITE_SECONDS = 2 * NETWORK_SECONDS + REQUEST_SECONDS
# A write may begin for this long after a renewal, and ends before the lease does, on a skewed clock too.
_USABLE_SECONDS = _SKEW_SECONDS = 8
_DURATION_SECONDS = _USABLE_SECONDS + _WRITE_SECONDS + _SKEW_SECONDS

log = logging.getLogger(__name__)


class Lease:
    """This operator's hold on the Lease. It is renewed only for a write, so an idle operator makes none."""

    def __init__(
        self, api: Api, namespace: str, identity: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api, self._namespace, self._identity, self._clock = api, namespace, identity, clock
        self._lock = threading.Lock()
        self._ours: Json | None = None
        self._renewed_at = self._unanswered_at = -math.inf

    @property
    def held(self) -> bool:
        return self._clock() < self._renewed_at + _USABLE_SECONDS

    def renew(self) -> bool:
        """Whether it is held, and has been no other operator's since it was taken."""
        with self._lock:
            if self._ours is not None and not self.held:
                self._hold(partial(self._api.replace, LEASES, self._ours | _spec(self._identity)))
            return self.held

    def take(self) -> bool:
        """Takes it if it is free. Another operator may then have written what the caches still lack."""
        with self._lock:
            self._hold(self._claim)
            return self.held

    def write(self, request: Callable[[], Json]) -> Json:
        """Makes a request, if it is certain to end before another operator can take the lease."""
        if not self.renew():
            raise ApiError("this operator no longer holds the lease")
        try:
            return request()
        except ApiError as error:
            if error.may_take_effect:
                self._unanswered_at = self._clock()
            raise

    def release(self) -> None:
        """Hands it on at once, unless a write that got no answer may still take effect."""
        if self._ours is not None and self._clock() > self._unanswered_at + _WRITE_SECONDS:
            with suppress(ApiError):
                self._api.replace(LEASES, self._ours | _spec(""))
        self._ours, self._renewed_at = None, -math.inf

    def _hold(self, request: Callable[[], Json | None]) -> None:
        began = self._clock()
        try:
            self._ours = request()
        except ApiError as error:
            self._ours = None
            if error.status != 409:
                log.warning("cannot take the lease %s/%s: %s", self._namespace, NAME, error)
        self._renewed_at = began if self._ours else -math.inf

    def _claim(self) -> Json | None:
        lease = self._api.find(LEASES.path(self._namespace, NAME))
        if lease is None:
            metadata = {"name": NAME, "namespace": self._namespace}
            return self._api.create(LEASES, {"metadata": metadata} | _spec(self._identity))
        spec = lease["spec"]
        if spec.get("holderIdentity", "") not in ("", self._identity):
            age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
            if age < timedelta(seconds=spec["leaseDurationSeconds"]):
                return None
        return self._api.replace(LEASES, lease | _spec(self._identity))


def _spec(holder: str) -> Json:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    return {"spec": {"holderIdentity": holder, "leaseDurationSeconds": _DURATION_SECONDS, "renewTime": now}}
