"""The loop, with the real planners, caches, writer and lease. No watch runs: the tests feed the caches."""

import asyncio
import threading

from freeride_api.client import ApiError
from freeride_api.kinds import HARVEST_NODES, JOBS, LEASES, NODES, PODS, TASKS
from freeride_api.quantity import GIB
from freeride_operator.controller.reconciler import Reconciler
from freeride_operator.kube.lease import Lease
from freeride_operator.settings import Settings
from tests.operator.builders import template
from tests.operator.store import Store, failing, until


class Rig:
    def __init__(self):
        self.api, self.catch_ups = Store(), 0
        self.reconciler = Reconciler(self.api, Lease(self.api, "system", "ours"), Settings())

    async def catch_up(self):
        self.catch_ups += 1
        for kind, cache in self.reconciler.cluster.caches.items():
            for body in self.api.all(kind):
                cache.put(body)

    def apply(self, kind, name, namespace="team", labels=None, **body):
        metadata = {"name": name, "namespace": namespace, "generation": 1, "labels": labels or {}}
        stored = self.api.add(kind, {"metadata": metadata} | body)
        self.reconciler.cluster.caches[kind].put(stored)
        return stored

    def offer(self, gib):
        """A node whose one GPU has a trainer, and offers this much."""
        allocatable = {"memory": "512Gi", "pods": "110", "freeride.dev/gpu-0": "4", "freeride.dev/mps": "9"}
        ready = [{"type": "Ready", "status": "True"}]
        self.apply(NODES, "node", "", status={"allocatable": allocatable, "conditions": ready})
        self.apply(JOBS, "gpt", spec={"selector": {"matchLabels": {"app": "gpt"}}})
        spec = template()["spec"] | {"nodeName": "node"}
        trainer = self.apply(PODS, "trainer", labels={"app": "gpt"}, spec=spec, status={"phase": "Running"})
        device = {"index": 0, "id": "GPU-0", "state": "Ready", "offeredBytes": gib * GIB}
        self.apply(
            HARVEST_NODES, "node", "", status={"devices": [device | {"owner": trainer["metadata"]["uid"]}]}
        )

    def task(self, name, **spec):
        self.apply(TASKS, name, spec={"template": template(), "gpuMemory": "6Gi"} | spec)

    def status(self, name, kind=TASKS):
        return self.api.objects[kind.path("team", name)].get("status", {})

    def placed(self, name):
        return {each["type"]: each["reason"] for each in self.status(name).get("conditions", ())}.get(
            "Placed"
        )

    def has_pod(self, name):
        return any("podUID" in each for each in self.status(name).get("placements", ()))


def running(test):
    """Runs a test beside the loop, which starts at the test's first `await`."""

    async def scene():
        rig = Rig()
        async with asyncio.TaskGroup() as group:
            loop = group.create_task(rig.reconciler.run(rig.catch_up))
            await test(rig)
            loop.cancel()

    return lambda: asyncio.run(scene())


@running
async def test_a_status_is_written_before_the_pods_that_it_names_and_each_is_created_once(rig):
    rig.apply(JOBS, "gpt", spec={"template": template(), "workers": 3})
    await until(lambda: len(rig.api.all(PODS)) == 3)
    rig.task("later")
    await until(lambda: rig.placed("later"))
    first = next(path for _, path in rig.api.writes if "leases" not in path)
    assert (first, len(rig.api.written("POST", PODS))) == (JOBS.path("team", "gpt") + "/status", 3)


@running
async def test_room_is_not_given_twice_while_a_placements_write_is_under_way(rig):
    answer = threading.Event()
    rig.api.before = lambda method, path: "sidetasks/high" in path and answer.wait(60)
    rig.offer(8)
    rig.task("low")
    rig.task("high", priority=1)
    await until(lambda: rig.placed("low"))
    answer.set()
    await until(lambda: rig.has_pod("high"))
    assert rig.placed("low") == "InsufficientMemory"


@running
async def test_room_whose_placement_could_not_be_written_goes_to_the_next_task(rig):
    rig.api.before = failing("PUT", "sidetasks/first", ApiError("a webhook refuses it", 403))
    rig.offer(8)
    rig.task("first")
    rig.task("second")
    await until(lambda: rig.has_pod("second"))
    assert rig.status("first") == {}


@running
async def test_a_waiting_task_is_placed_when_room_appears(rig):
    rig.task("side")
    await until(lambda: rig.placed("side") == "NoJob")
    rig.offer(8)
    await until(lambda: rig.has_pod("side"))
    assert rig.status("side")["attempts"] == 1


@running
async def test_a_write_that_got_no_answer_is_tried_again_with_no_change_to_prompt_it(rig):
    failures = [ApiError("no answer")]

    def fail_once(method, path):
        if "sidetasks" in path and failures:
            raise failures.pop()

    rig.api.before = fail_once
    rig.task("side")
    await until(lambda: rig.placed("side"))
    assert failures == []


@running
async def test_it_writes_nothing_without_the_lease_and_plans_again_from_what_its_rival_wrote(rig):
    rival, asked = Lease(rig.api, "system", "theirs"), []
    rival.take()
    rig.api.before = lambda method, path: asked.append(path)
    rig.task("side")
    await until(lambda: asked)
    assert rig.api.writes == [("POST", LEASES.path("system"))]

    edited = rig.api.objects[TASKS.path("team", "side")]
    rig.api.replace(TASKS, edited | {"spec": edited["spec"] | {"suspend": True}})
    rival.release()
    await until(lambda: rig.placed("side"))
    assert (rig.placed("side"), rig.catch_ups) == ("Suspended", 2)
    assert len([path for path in rig.api.written("PUT", TASKS) if path.endswith("/status")]) == 1
