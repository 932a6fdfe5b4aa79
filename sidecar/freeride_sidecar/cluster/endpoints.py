"""/metrics, /spans, /healthz and /readyz."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from freeride_sidecar.model import Span

# Returns what is wrong, or nothing.
Probe = Callable[[], str | None]


@contextmanager
def serve(
    port: int,
    readiness: Probe,
    health: Probe = lambda: None,
    spans: Callable[[str], Sequence[Span]] = lambda _: (),
    metrics: Collector | None = None,
) -> Iterator[None]:
    """`spans` takes a job, as `namespace/name`. It and `health` may raise TimeoutError."""
    probes, registry = {"/healthz": health, "/readyz": readiness}, CollectorRegistry()
    ProcessCollector(registry=registry)
    if metrics:
        registry.register(metrics)

    class Handler(BaseHTTPRequestHandler):
        """Answers one request."""

        timeout = 10

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            try:
                self._answer(path, parse_qs(query).get("job", [""])[0])
            except TimeoutError:
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, b"the arbiter's loop is stuck\n")

        def _answer(self, path: str, job: str) -> None:
            if path == "/metrics":
                self._reply(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
            elif path == "/spans" and job:
                # One by one, because a single long call would keep the arbiter's thread from the GIL.
                rows = ",".join(json.dumps(vars(span)) for span in spans(job))
                self._reply(HTTPStatus.OK, f'{{"spans":[{rows}]}}'.encode(), "application/json")
            elif path == "/spans":
                self._reply(HTTPStatus.BAD_REQUEST, b"name a job: /spans?job=NAMESPACE/NAME\n")
            elif path not in probes:
                self._reply(HTTPStatus.NOT_FOUND, b"try /metrics, /spans, /healthz or /readyz\n")
            elif problem := probes[path]():
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode())
            else:
                self._reply(HTTPStatus.OK, b"ok\n")

        def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    # Not HTTPServer, whose look-up of our own name stalls while the cluster's DNS is down.
    with ThreadingTCPServer(("", port), Handler, bind_and_activate=False) as server:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        server.socket.close()
        server.socket = socket.create_server(("", port), family=family, dualstack_ipv6=both)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
