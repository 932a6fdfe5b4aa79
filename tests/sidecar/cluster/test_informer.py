"""Against a scripted HTTP server, since a real API server cannot be made to fall silent."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from freeride_api.client import Api
from freeride_api.kinds import PODS
from freeride_sidecar.cluster.informer import Informer


def item(name):
    return {"metadata": {"uid": name, "resourceVersion": "1"}}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs an informer whose watches each send a list of events and then nothing. Gives its states."""
    stop, states, valid = threading.Event(), queue.Queue(), ["first"]

    def write_kubeconfig():
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": valid[-1]}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    events, informers = [], []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if self.headers["Authorization"] != f"Bearer {valid[-1]}":
                return self.send_error(401)
            self.send_response(200)
            if "watch=true" not in self.path:
                # Each list shows which token asked for it, and the token is then rotated.
                listing = {
                    "metadata": {"resourceVersion": "1"},
                    "items": [item(self.headers["Authorization"])],
                }
                valid.append("rotated")
                write_kubeconfig()
                body = json.dumps(listing).encode()
                self.send_header("Content-Length", len(body))
                self.end_headers()
                return self.wfile.write(body)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for event in events.pop(0) if events else ():
                line = json.dumps(event).encode() + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            self.close_connection = True
            return stop.wait()

        def log_message(self, *_):
            pass

    def start(script, watch_seconds):
        events.extend(script)
        write_kubeconfig()
        informer = Informer(
            Api("test"),
            PODS,
            lambda each: each["metadata"]["uid"],
            lambda: informer.items is not None and states.put(informer.items),
            watch_seconds=watch_seconds,
        )
        informers.append(informer)
        informer.start()
        return lambda: states.get(timeout=20)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield start
        stop.set()
        informers[0].stop()
        server.shutdown()


def test_events_are_applied_as_they_come_and_an_expired_watch_lists_again(follow):
    kinds = {
        "ADDED": item("a"),
        "MODIFIED": item("a"),
        "BOOKMARK": item("b"),
        "DELETED": item("Bearer first"),
    }
    script = [{"type": kind, "object": each} for kind, each in kinds.items()]
    expired = {"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old"}}
    state = follow([[*script, expired], [expired]], watch_seconds=600)
    assert [state() for _ in range(5)] == [
        ("Bearer first",),
        ("Bearer first", "a"),
        ("a",),
        (),
        ("Bearer rotated",),
    ]


def test_a_black_holed_watch_recovers_with_the_rotated_token(follow):
    state = follow([], watch_seconds=1)
    assert [state() for _ in range(3)] == [("Bearer first",), (), ("Bearer rotated",)]
