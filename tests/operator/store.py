"""An API client whose requests go to a dict, so that a test can choose when each fails or waits.

`e2e/api` tests the same parts against a real one.
"""

import asyncio
import copy
import itertools
import json
import threading
import time
from datetime import UTC, datetime

from freeride_api.client import Api, ApiError


class Store(Api):
    def __init__(self):
        self.objects, self.writes = {}, []
        self.logs = {}  # by pod name
        self.before = lambda method, path: None  # may raise, wait, or let time pass
        self._on_write = lambda plural, verb: None
        self._versions, self._lock = itertools.count(1), threading.RLock()

    def add(self, kind, body):
        """Stores an object as another client would."""
        with self._lock:
            metadata = body["metadata"]
            return self._create(kind.path(metadata.get("namespace", "")), body)

    def all(self, kind):
        return [body for path, body in list(self.objects.items()) if path.split("/")[-2] == kind.plural]

    def written(self, method, kind):
        return [path for verb, path in self.writes if verb == method and f"/{kind.plural}" in path]

    def read_text(self, path, query, seconds):
        return self.logs.get(path.split("/")[-2], "")

    def _exchange(self, method, path, query, media, body):
        self.before(method, path)
        with self._lock:
            if method != "GET":
                self.writes.append((method, path))
            return copy.deepcopy(self._answer(method, path, query, body))

    def _answer(self, method, path, query, body):
        if method == "POST":
            return self._create(path, body)
        if "limit" in query:
            return self._page(path, int(query.get("continue") or 0), int(query["limit"]))
        status_only, path = path.endswith("/status"), path.removesuffix("/status")
        if (stored := self.objects.get(path)) is None:
            raise ApiError(f"{path} not found", 404)
        if method == "GET":
            return stored
        conditions = body["preconditions"] if method == "DELETE" else body["metadata"]
        if any(
            conditions.get(key) not in (None, stored["metadata"][key]) for key in ("uid", "resourceVersion")
        ):
            raise ApiError("the object has been modified", 409)
        if method == "DELETE":
            return self.objects.pop(path)
        if method == "PATCH":
            body = stored | {part: stored[part] | changes for part, changes in body.items()}
        return self._keep(path, stored | {"status": body["status"]} if status_only else body)

    def _create(self, path, body):
        metadata, number = body["metadata"], next(self._versions)
        name = metadata.get("name") or f"{metadata['generateName']}{number}"
        if f"{path}/{name}" in self.objects:
            raise ApiError(f"{name} already exists", 409)
        given = {"name": name, "uid": f"uid-{number}", "creationTimestamp": datetime.now(UTC).isoformat()}
        return self._keep(f"{path}/{name}", body | {"metadata": metadata | given})

    def _keep(self, path, body):
        body = json.loads(json.dumps(body))
        body["metadata"]["resourceVersion"] = str(next(self._versions))
        self.objects[path] = body
        return body

    def _page(self, path, first, limit):
        items = [body for key, body in self.objects.items() if key.split("/")[-2] == path.split("/")[-1]]
        more = {"continue": str(first + limit)} if first + limit < len(items) else {}
        metadata = {"resourceVersion": str(next(self._versions))} | more
        return {"metadata": metadata, "items": items[first : first + limit] or None}


class Clock:
    """A monotonic clock that a test can put forward."""

    def __init__(self):
        self.ahead_seconds = 0

    def __call__(self):
        return time.monotonic() + self.ahead_seconds


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def failing(method, fragment, error):
    """For `Store.before`."""

    def before(verb, path):
        if verb == method and fragment in path:
            raise error

    return before
