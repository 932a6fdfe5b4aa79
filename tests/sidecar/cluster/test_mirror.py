"""Against a scripted HTTP server, since a real API server cannot be made to fall silent."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from freeride_sidecar.cluster.api_server import ApiServer
from freeride_sidecar.cluster.mirror import Mirror


def item(name):
    return {"metadata": {"uid": name, "resourceVersion": "1"}}


@pytest.fixture
def follow(tmp_path):
    """Runs a mirror whose first watch sends these events and then nothing. Gives each state that it takes."""
    token, stop, states = tmp_path / "token", threading.Event(), queue.Queue()
    token.write_text("first")
    events = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            if "watch=true" not in self.path:
                # Each list shows which token asked for it, and the token is then rotated.
                listing = {
                    "metadata": {"resourceVersion": "1"},
                    "items": [item(self.headers["Authorization"])],
                }
                token.write_text("rotated")
                body = json.dumps(listing).encode()
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)
                return
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            while events:
                line = json.dumps(events.pop(0)).encode() + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            stop.wait()

        def log_message(self, *_):
            pass

    def start(script, watch_seconds):
        events.extend(script)
        api = ApiServer(f"http://127.0.0.1:{server.server_port}", token)
        mirror = Mirror(
            api,
            "/things",
            lambda each: each["metadata"]["uid"],
            lambda: states.put(mirror.items),
            watch_seconds=watch_seconds,
        )
        threading.Thread(target=mirror.run, args=(stop,), daemon=True).start()
        return states.get

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield start
        stop.set()
        server.shutdown()


def test_events_are_applied_as_they_come_and_an_expired_watch_lists_again(follow):
    kinds = {
        "ADDED": item("a"),
        "MODIFIED": item("a"),
        "BOOKMARK": item("b"),
        "DELETED": item("Bearer first"),
    }
    script = [{"type": kind, "object": each} for kind, each in (kinds | {"ERROR": {"code": 410}}).items()]
    state = follow(script, watch_seconds=600)
    assert [state() for _ in range(4)] == [
        ("Bearer first",),
        ("Bearer first", "a"),
        ("a",),
        ("Bearer rotated",),
    ]


def test_a_black_holed_watch_recovers_with_the_rotated_token(follow):
    state = follow([], watch_seconds=1)
    assert [state(), state()] == [("Bearer first",), ("Bearer rotated",)]
