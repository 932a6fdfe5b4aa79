"""The real sidecar and its metrics, in a process that can be killed. Two files stand for the API server."""

import gc
import json
import logging
import math
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from freeride_api.states import SuspendMode
from freeride_sidecar.daemon import Sidecar
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.host.mps import MpsControl
from freeride_sidecar.model import Assignment, Harvest, Task, Trainer
from freeride_sidecar.recovery.ledger import Entry

folder, backend_name, port = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
groups = {}


def open_backend():
    if backend_name == "nvidia":
        from freeride_sidecar.host.nvidia import NvidiaBackend

        return NvidiaBackend(MpsControl(folder / "mps"))
    backend = CpuBackend([min(os.sched_getaffinity(0))], 4 << 30)
    backend.bind = lambda *_, **__: None  # in the idle class, a side task would starve on a loaded machine
    return backend


def identify(pid):
    return next((owner for owner, group in groups.items() if pid in group.pids()), None)


def assignment(wanted, device):
    global groups
    groups = {o: groups.get(o) or Entry(o, address).group() for o, address in wanted["groups"].items()}
    harvest = Harvest(max_slowdown=wanted["max_slowdown"] or math.inf, headroom_bytes=128 << 20)
    tasks = []
    for owner, settings in wanted["tasks"].items():
        settings = {"device": device, **settings, "suspend_mode": SuspendMode(settings["suspend_mode"])}
        tasks.append(Task(owner, owner, group=groups[owner], **settings))
    trainers = [Trainer(owner, "job", (device,), harvest) for owner in groups if owner not in wanted["tasks"]]
    return Assignment(tuple(trainers), tuple(tasks))


def serve_metrics(stack):
    from freeride_sidecar.cluster import endpoints
    from freeride_sidecar.cluster.metrics import Metrics

    metrics = Metrics("test", backend_name)
    stack.enter_context(endpoints.serve(port, str, metrics=metrics))
    return metrics


def count_objects():
    """Less what the interpreter's own caches hold, which are bounded but take long to fill."""
    sys._clear_type_cache()
    gc.collect()
    return sys.getallocatedblocks()


logging.basicConfig(level=logging.WARNING if port else logging.INFO, format="sidecar: %(message)s")
stopping, known, backend = threading.Event(), None, open_backend()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
with Sidecar(backend, folder / "socket", identify, folder / "state") as sidecar, ExitStack() as stack:
    metrics = serve_metrics(stack) if port else None
    objects = counted_at = 0
    while True:
        if (wanted := json.loads((folder / "assignment").read_text())) != known:
            sidecar.assign(assignment(known := wanted, backend.devices()[0].id))
        devices = sidecar.snapshot()
        if metrics:
            metrics.update(devices, {})
            if time.monotonic() > counted_at + 5:
                objects, counted_at = count_objects(), time.monotonic()
        status = {**asdict(devices[0]), "assigned": known, "objects": objects}
        (folder / "next-status").write_text(json.dumps(status))
        (folder / "next-status").rename(folder / "status")
        if stopping.wait(0.05):
            break
