"""The client against answers that only a proxy gives. `e2e/api` tests it against a real API server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from freeride_api.client import Api, ApiError


@pytest.fixture
def answered_with(tmp_path, monkeypatch):
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = answers.pop()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    def read(status, text):
        answers.append((status, text))
        return Api("test").read("/api")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield read
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "text", "message"),
    [
        (409, '{"message": "it has changed"}', "it has changed"),
        (503, "no healthy upstream", "no healthy upstream"),
        (403, '{"message": "cut sh', "cut sh"),
        (502, "", "502"),
        (302, '{"login": "elsewhere"}', "elsewhere"),
    ],
)
def test_an_answer_that_is_no_success_keeps_its_status_and_its_words(answered_with, status, text, message):
    with pytest.raises(ApiError, match=message) as failure:
        answered_with(status, text)
    assert failure.value.status == status


def test_a_success_that_is_cut_short_counts_as_no_answer(answered_with):
    with pytest.raises(ApiError, match="no answer") as failure:
        answered_with(200, '{"items": [')
    assert failure.value.may_take_effect
