"""/metrics, /spans, /healthz and /readyz."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from freeride_sidecar.model import Span

# Returns what is wrong, or nothing.
Probe = Callable[[], str]


class _Server(ThreadingHTTPServer):
    """An HTTP server on IPv4 and IPv6, where the node has both."""

    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Not the inherited method, whose look-up of our own name stalls while the cluster's DNS is down.
        self.socket.bind(self.server_address)


@contextmanager
def serve(
    port: int,
    registry: CollectorRegistry,
    *,
    health: Probe,
    readiness: Probe,
    spans: Callable[[str], Sequence[Span]],
) -> Iterator[None]:
    """`spans` takes a job, as `namespace/name`."""
    probes = {"/healthz": health, "/readyz": readiness}

    class Handler(BaseHTTPRequestHandler):
        """Answers one request."""

        timeout = 10

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            if path == "/metrics":
                self._reply(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
            elif path == "/spans":
                self._reply_with_spans(parse_qs(query).get("job", [""])[0])
            elif path not in probes:
                self._reply(HTTPStatus.NOT_FOUND, b"try /metrics, /spans, /healthz or /readyz\n")
            elif problem := probes[path]():
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode())
            else:
                self._reply(HTTPStatus.OK, b"ok\n")

        def _reply_with_spans(self, job: str) -> None:
            if not job:
                self._reply(HTTPStatus.BAD_REQUEST, b"name a job: /spans?job=NAMESPACE/NAME\n")
                return
            try:
                # One by one, because a single long call would keep the arbiter's thread from the GIL.
                rows = ",".join(json.dumps(vars(span)) for span in spans(job))
            except TimeoutError:
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, b"the arbiter's loop is stuck\n")
            else:
                self._reply(HTTPStatus.OK, f'{{"spans":[{rows}]}}'.encode(), "application/json")

        def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with _Server(("", port), Handler) as server:
        threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
