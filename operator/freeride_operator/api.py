"""The operator's own requests to the API server. kopf makes the watches."""

import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
import kopf

from freeride_api import names
from freeride_api.fields import Json
from freeride_operator import metrics

_TIMEOUT = aiohttp.ClientTimeout(total=35, sock_connect=5)
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# Metadata can hold a whole manifest, in the annotation that `kubectl apply` keeps.
_PAGE_SIZE = 250


@dataclass(frozen=True)
class Kind:
    name: str
    api_version: str
    plural: str
    label: str = ""  # only objects that have this label are of interest
    fields: str = ""  # likewise, as a field selector

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "api" if self.api_version == "v1" else "apis"
        parts = (root, self.api_version, namespace and f"namespaces/{namespace}", self.plural, name)
        return "/" + "/".join(filter(None, parts))


JOBS = Kind(names.JOB_KIND, names.API_VERSION, names.JOB_PLURAL)
TASKS = Kind(names.TASK_KIND, names.API_VERSION, names.TASK_PLURAL)
HARVEST_NODES = Kind(names.NODE_KIND, names.API_VERSION, names.NODE_PLURAL)
PODS = Kind("Pod", "v1", "pods")
NODES = Kind("Node", "v1", "nodes")
SERVICES = Kind("Service", "v1", "services", label=names.JOB_LABEL)
EVENTS = Kind("Event", "v1", "events", fields="type=Warning")
QUOTAS = Kind("ResourceQuota", "v1", "resourcequotas")
LIMIT_RANGES = Kind("LimitRange", "v1", "limitranges")
LEASES = Kind("Lease", "coordination.k8s.io/v1", "leases")
WATCHED = (JOBS, TASKS, HARVEST_NODES, PODS, NODES, SERVICES, EVENTS, QUOTAS, LIMIT_RANGES)


class UnavailableError(Exception):
    """The API server did not answer."""


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_outdated(self) -> bool:
        """The object has changed or gone since it was read."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Api:
    def __init__(
        self, session: aiohttp.ClientSession, login: Callable[[], Awaitable[kopf.ConnectionInfo]]
    ) -> None:
        self._session = session
        self._login = login
        self._connection: tuple[kopf.ConnectionInfo, ssl.SSLContext] | None = None

    async def get(self, path: str) -> Json:
        return await self._request("GET", path)

    async def create(self, kind: Kind, body: Json) -> Json:
        metrics.API_WRITES.labels(kind.plural, "create").inc()
        # Otherwise a misspelt field of a template would be dropped without a word.
        strict = {"fieldValidation": "Strict"}
        return await self._request("POST", kind.path(body["metadata"]["namespace"]), body, strict)

    async def replace(self, kind: Kind, body: Json, subresource: str = "") -> Json:
        """Fails unless the body's resourceVersion is still the object's."""
        metrics.API_WRITES.labels(kind.plural, "update").inc()
        path = kind.path(body["metadata"]["namespace"], body["metadata"]["name"])
        return await self._request("PUT", f"{path}/{subresource}".rstrip("/"), body)

    async def patch(self, kind: Kind, namespace: str, name: str, uid: str, changes: Json) -> Json:
        """Fails if the name has passed to another object, since a UID cannot be changed."""
        metrics.API_WRITES.labels(kind.plural, "patch").inc()
        body = changes | {"metadata": changes.get("metadata", {}) | {"uid": uid}}
        return await self._request("PATCH", kind.path(namespace, name), body)

    async def delete(
        self, kind: Kind, namespace: str, name: str, uid: str, grace_seconds: int | None = None
    ) -> Json:
        metrics.API_WRITES.labels(kind.plural, "delete").inc()
        options = {
            "preconditions": {"uid": uid},
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace_seconds,
        }
        return await self._request("DELETE", kind.path(namespace, name), options)

    async def list_metadata(self, kind: Kind) -> AsyncIterator[Json]:
        query = {"limit": str(_PAGE_SIZE), "labelSelector": kind.label, "fieldSelector": kind.fields}
        while True:
            page = await self._request("GET", kind.path(), None, query, _ONLY_METADATA)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def _request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: dict[str, str] | None = None,
        accept: str = "application/json",
    ) -> Json:
        headers = {"Accept": accept, "User-Agent": "freeride-operator"}
        if method == "PATCH":
            headers["Content-Type"] = "application/strategic-merge-patch+json"
        for _ in range(2):
            if self._connection is None:
                info = await self._login()
                self._connection = info, info.as_ssl_context()
            info, tls = self._connection
            try:
                async with self._session.request(
                    method,
                    info.server.rstrip("/") + path,
                    json=body,
                    params=query,
                    headers=info.as_http_headers() | headers,
                    ssl=tls,
                    timeout=_TIMEOUT,
                ) as response:
                    status, text = response.status, await response.text()
            except (aiohttp.ClientError, TimeoutError) as error:
                raise UnavailableError(f"{method} {path}: {error!r}") from error
            if status != HTTPStatus.UNAUTHORIZED:
                break
            self._connection = None  # the token has been rotated
        if status >= HTTPStatus.BAD_REQUEST:
            raise ApiError(status, json.loads(text).get("message", text) if text.startswith("{") else text)
        answer: Json = json.loads(text)
        return answer
