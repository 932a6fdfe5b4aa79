"""What the `kubernetes` package's parts would cost where ours stand. It needs no cluster."""

import json
import logging
import socket
import time
import tracemalloc

from kubernetes import client, informer

from freeride_api.fields import TEMPLATE_LIMIT_BYTES
from freeride_api.task import SideTask
from freeride_operator.controller.stored_templates import parse_stored

METADATA = {"name": "a", "namespace": "team", "uid": "a", "creationTimestamp": "2026-01-01T00:00:00Z"}
CONTAINER = {"name": "main", "image": "work", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}


def bytes_kept(make):
    tracemalloc.start()
    kept = make()
    size_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept and size_bytes


def models():
    theirs, text = client.ApiClient(), json.dumps({"spec": {"containers": [CONTAINER], "future": 1}})
    written = theirs.sanitize_for_serialization(theirs.deserialize(text, "V1Pod", "application/json"))
    return (
        f"A generated model {'keeps' if 'future' in written['spec'] else 'drops'} a field newer than itself"
    )


def caches():
    container = CONTAINER | {"future": [{"a": []}] * ((TEMPLATE_LIMIT_BYTES - 1000) // len('{"a":[]},'))}
    text = json.dumps({"metadata": METADATA, "spec": {"template": {"spec": {"containers": [container]}}}})
    parsers = (lambda: json.loads(text), lambda: parse_stored(SideTask, json.loads(text)))
    sizes = [bytes_kept(parse) // 1024 for parse in parsers]
    return "A task with 128Ki of tiny objects in its template: {} KiB whole, {} KiB in our cache".format(
        *sizes
    )


def broken_watch(seconds=1):
    """Against a port that refuses, as an API server's does while it restarts."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = client.Configuration(
            f"http://127.0.0.1:{closed.getsockname()[1]}", proxy="", retries=False
        )
        shared, errors = informer.SharedInformer(client.CoreV1Api(client.ApiClient(settings)).list_node), []
        shared._resource_version = "1"  # as after a list
        shared.add_event_handler("ERROR", errors.append)
        shared.start()
        time.sleep(seconds)
        shared.stop()
    return f"An informer whose watch has broken: {len(errors) / seconds:.0f} tries a second"


if __name__ == "__main__":
    logging.disable()
    print(models(), caches(), broken_watch(), sep="\n")
