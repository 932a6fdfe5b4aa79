"""The API client of the operator and the sidecar: the `kubernetes` package's, with JSON in and out.

Its generated models are left out. They would drop the fields of a pod template that are newer than they are.
"""

import math
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

import urllib3
from kubernetes import client, config
from kubernetes.utils.keepalive import tcp_keepalive_socket_options

from freeride_api.fields import Json
from freeride_api.kinds import Kind

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_JSON_PATCH, _MERGE_PATCH = "application/json-patch+json", "application/strategic-merge-patch+json"
# The time to connect, and again the time for which the kernel tries to deliver a request.
NETWORK_SECONDS = 5

Query = Mapping[str, str]


class ApiError(Exception):
    """A request that failed. `status` is the HTTP status, or None if there was no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_outdated(self) -> bool:
        """The object has changed or gone since it was read."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)

    @property
    def may_take_effect(self) -> bool:
        """No answer came, or only that of a proxy or server that gave up waiting for one."""
        return self.status in (None, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)


class Api:
    """Blocking requests, from any thread, as the pod's service account or else the kubeconfig's user.

    The server is told to give a request up after `timeout_seconds`. `on_write` is given a plural and a verb.
    """

    def __init__(
        self,
        user_agent: str,
        timeout_seconds: int = 10,
        *,
        keep_idle_seconds: float = math.inf,
        on_write: Callable[[str, str], None] = lambda plural, verb: None,
    ) -> None:
        self._user_agent, self._timeout_seconds = user_agent, timeout_seconds
        self._keep_idle_seconds, self._on_write = keep_idle_seconds, on_write
        self._client, self._used_at = _log_in(user_agent), time.monotonic()

    def read(self, path: str, query: Query | None = None, accept: str = JSON) -> Json:
        return self._exchange("GET", path, query or {}, accept, None)

    def read_text(self, path: str, query: Query, seconds: float) -> str:
        with self._expecting_answer(f"GET {path}"):
            return str(self._open("GET", path, query, "*/*", None, seconds).data.decode(errors="replace"))

    def find(self, path: str) -> Json | None:
        try:
            return self.read(path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def watch(self, path: str, query: Query, accept: str, seconds: int) -> Any:
        """An open response. The server ends it after this long; silence beyond that is a dead connection."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        with self._expecting_answer(f"the watch of {path}"):
            return self._open("GET", path, query, accept, None, seconds * 1.25)

    def create(self, kind: Kind, body: Json) -> Json:
        self._on_write(kind.plural, "create")
        # Otherwise a misspelt field of a template would be dropped without a word.
        strict = {"fieldValidation": "Strict"}
        return self._exchange("POST", kind.path(body["metadata"].get("namespace", "")), strict, JSON, body)

    def replace(self, kind: Kind, body: Json, subresource: str = "") -> Json:
        """Fails unless the body's resourceVersion is still the object's."""
        self._on_write(kind.plural, "update")
        path = kind.path(body["metadata"]["namespace"], body["metadata"]["name"])
        return self._exchange("PUT", f"{path}/{subresource}".rstrip("/"), {}, JSON, body)

    def overwrite_status(self, kind: Kind, name: str, status: Json) -> Json:
        """For a cluster-scoped object whose status has one writer, and so needs no resourceVersion."""
        self._on_write(kind.plural, "patch")
        patch = [{"op": "add", "path": "/status", "value": status}]
        return self._exchange("PATCH", f"{kind.path(name=name)}/status", {}, _JSON_PATCH, patch)

    def patch(self, kind: Kind, namespace: str, name: str, uid: str, changes: Json) -> Json:
        """Fails if the name has passed to another object, since a UID cannot be changed."""
        self._on_write(kind.plural, "patch")
        body = changes | {"metadata": changes.get("metadata", {}) | {"uid": uid}}
        return self._exchange("PATCH", kind.path(namespace, name), {}, _MERGE_PATCH, body)

    def delete(
        self, kind: Kind, namespace: str, name: str, uid: str, grace_seconds: int | None = None
    ) -> Json:
        """Fails if the name has passed to another object."""
        self._on_write(kind.plural, "delete")
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds}
        body = options | {"preconditions": {"uid": uid}}
        return self._exchange("DELETE", kind.path(namespace, name), {}, JSON, body)

    def _exchange(self, method: str, path: str, query: Query, media: str, body: object) -> Json:
        query = {**query, "timeout": f"{self._timeout_seconds}s"}
        with self._expecting_answer(f"{method} {path}"):
            return dict(self._open(method, path, query, media, body, self._timeout_seconds + 1).json())

    def _open(self, method: str, path: str, query: Query, media: str, body: object, seconds: float) -> Any:
        """`media` is the type of the body, or without one the type that is asked for."""
        # A kept connection may have died unnoticed, and the request that found out would wait its time.
        if time.monotonic() - self._used_at > self._keep_idle_seconds:
            self._client.close()
        self._used_at = time.monotonic()
        headers = {"Accept": media} if body is None else {"Accept": JSON, "Content-Type": media}
        for token_is_fresh in (False, True):
            if token_is_fresh:
                self._client = _log_in(self._user_agent)
            _, url, signed, _, _ = self._client.param_serialize(
                method, path, None, list(query.items()), dict(headers), auth_settings=["BearerToken"]
            )
            timeouts = NETWORK_SECONDS, seconds
            response = self._client.call_api(method, url, signed, body, _request_timeout=timeouts).response
            if response.status != HTTPStatus.UNAUTHORIZED:
                break
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            message = response.data.decode(errors="replace")[:500]
            with suppress(ValueError, LookupError, TypeError):  # a proxy's answer is no Status
                message = response.json()["message"]
            raise ApiError(message or f"HTTP status {response.status}", response.status)
        return response

    @contextmanager
    def _expecting_answer(self, request: str) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, client.ApiException, ValueError) as error:
            self._client.close()  # the other kept connections are likely to be dead too
            raise ApiError(f"{request} got no answer: {error}") from error


def _log_in(user_agent: str) -> Any:
    settings = client.Configuration(proxy="", retries=False)
    settings.connection_pool_maxsize = 32
    # Without this the kernel would deliver a request minutes late, when a broken network mends.
    delivery = socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, NETWORK_SECONDS * 1000
    settings.socket_options = [*tcp_keepalive_socket_options(), delivery]
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=settings)
    except (config.ConfigException, OSError) as error:
        remedy = "Run in a pod with a service account, or set KUBECONFIG."
        raise ApiError(f"cannot reach a cluster: {error} {remedy}") from error
    api_client = client.ApiClient(settings)
    api_client.user_agent = user_agent
    return api_client
