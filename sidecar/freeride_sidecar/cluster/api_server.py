"""The few requests that the sidecar makes of the API server.

Plain urllib3: the generated client's models cost memory, and time under the GIL that the arbiter shares.
"""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import urllib3

from freeride_api import names
from freeride_api.fields import Json

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_SECONDS = 10


class ApiError(Exception):
    """`status` is the HTTP status, or None if there was no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def path_of(plural: str, name: str = "", namespace: str = "") -> str:
    """The path of one of our resources, or of all of that kind."""
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/apis/{names.API_VERSION}{scope}/{plural}/{name}".rstrip("/")


class ApiServer:
    def __init__(self, url: str, token_file: Path, certificate_file: Path | None = None) -> None:
        self._url, self._token_file = url, token_file
        self._pool = urllib3.PoolManager(ca_certs=certificate_file and str(certificate_file), maxsize=8)

    @classmethod
    def in_cluster(cls) -> Self:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        address = f"[{host}]" if ":" in host else host
        return cls(f"https://{address}:{port}", _ACCOUNT / "token", _ACCOUNT / "ca.crt")

    def read(
        self, path: str, query: Mapping[str, str] | None = None, accept: str = "application/json"
    ) -> Json:
        return dict(self._request("GET", path, query, {"Accept": accept}).json())

    def find(self, path: str) -> Json | None:
        try:
            return self.read(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def create(self, path: str, body: Json) -> None:
        self._request("POST", path, None, {"Content-Type": "application/json"}, body=json.dumps(body))

    def replace_status(self, path: str, status: Json) -> None:
        patch = json.dumps([{"op": "add", "path": "/status", "value": status}])
        self._request(
            "PATCH", f"{path}/status", None, {"Content-Type": "application/json-patch+json"}, body=patch
        )

    def watch(self, path: str, query: Mapping[str, str], accept: str, seconds: int) -> Iterator[Json]:
        """Events for this long. The server ends the watch then; silence beyond that is a dead connection."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        response = self._request(
            "GET", path, query, {"Accept": accept}, timeout_seconds=seconds * 1.25, preload_content=False
        )
        try:
            for line in response:
                yield json.loads(line)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise ApiError(f"the watch of {path} broke: {error}") from error
        finally:
            response.close()

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        headers: Mapping[str, str],
        timeout_seconds: float = _TIMEOUT_SECONDS,
        **options: Any,
    ) -> Any:
        try:
            response = self._pool.request(
                method,
                f"{self._url}{path}?{urlencode(query or {})}",
                # Read each time: the kubelet rotates it.
                headers={**headers, "Authorization": f"Bearer {self._token_file.read_text().strip()}"},
                timeout=urllib3.Timeout(connect=_TIMEOUT_SECONDS, read=timeout_seconds),
                retries=False,
                **options,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"{method} {path} got no answer: {error}") from error
        if response.status >= 400:
            detail = response.data[:500].decode(errors="replace")
            raise ApiError(f"{method} {path} failed with {response.status}: {detail}", response.status)
        return response
