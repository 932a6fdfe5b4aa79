import http.client
import socket
from contextlib import closing

import pytest

from freeride_sidecar.cluster import endpoints


def stuck(*_):
    raise TimeoutError


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/readyz", 503, "no kubelet"),
        ("/healthz", 503, "loop is stuck"),
        ("/spans?job=team/gpt", 503, "loop is stuck"),
        ("/spans", 400, "name a job"),
        ("/metrics", 200, "process_open_fds"),
        ("/other", 404, "try /metrics"),
    ],
)
def test_each_path_says_what_is_wrong(path, status, text):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    connection = http.client.HTTPConnection("127.0.0.1", port)
    with endpoints.serve(port, lambda: "no kubelet", stuck, stuck), closing(connection):
        connection.request("GET", path)
        reply = connection.getresponse()
        assert (reply.status, text in reply.read().decode()) == (status, True)
