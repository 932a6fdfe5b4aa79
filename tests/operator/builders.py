"""Resources and observations for the planners' tests, with all that a test does not care about filled in."""

from datetime import UTC, datetime, timedelta

from freeride_api.job import PipelineTrainingJob
from freeride_api.quantity import GIB
from freeride_api.task import SideTask
from freeride_operator.objects.nodes import Node
from freeride_operator.objects.pods import Exit, Pod
from freeride_operator.placement.hosts import Demand, Device, Host, SidePod

START = datetime(2026, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def template(**container):
    return {"spec": {"containers": [{"name": "main", "image": "work"} | container]}}


def metadata(name, namespace="team", labels=None, created=0):
    uid = f"{namespace}-{name}-uid"
    return {
        "name": name,
        "namespace": namespace,
        "uid": uid,
        "generation": 1,
        "labels": labels or {},
        "creationTimestamp": at(created),
    }


def job(name="gpt", namespace="team", labels=None, created=0, **spec):
    spec = spec if "selector" in spec else {"template": template()} | spec
    return PipelineTrainingJob.model_validate(
        {"metadata": metadata(name, namespace, labels, created), "spec": spec}
    )


def task(name="side", **spec):
    return SideTask.model_validate({"metadata": metadata(name), "spec": {"template": template()} | spec})


def pod(name, **fields):
    return Pod(**{"namespace": "team", "name": name, "uid": f"{name}-uid", "created_at": START} | fields)


def exited(code, seconds=0):
    return {
        "phase": "Failed" if code else "Succeeded",
        "exit": Exit(code, f"exited with code {code}", at(seconds)),
    }


def side_pod(gib, priority=0, name=None, **fields):
    name = name or f"side_pod-{gib}-{priority}"
    return SidePod(f"{name}-uid", name, int(gib * GIB), priority, **fields)


def gpu(index, gib, *side_pods, share=0.4, bubble_seconds=0.1, slots=4, of=None, **fields):
    return Device(
        id=f"GPU-{index}",
        index=index,
        job=of or job(),
        trainer_pod_uid="trainer-uid",
        offered_bytes=int(gib * GIB),
        slots=slots,
        stages=(index,),
        bubbles=((bubble_seconds, share),),
        side_pods=side_pods,
        **fields,
    )


def host(*devices, name="node", free=None, **node):
    return Host(Node(name, **node), {"cpu": 64, "memory": 512 * GIB, "pods": 100} | (free or {}), devices)


def demand(gib, **fields):
    return Demand(
        **{"task_uid": "arriving-uid", "namespace": "team", "memory_bytes": int(gib * GIB)} | fields
    )
