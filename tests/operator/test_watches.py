"""The checks around kopf's watches. `e2e/api/test_resilience.py` tests the watches themselves."""

import asyncio

import pytest

from freeride_api.client import ApiError
from freeride_api.kinds import JOBS, PODS, TASKS
from freeride_operator.kube import watches as module
from freeride_operator.kube.cache import Cache
from freeride_operator.kube.watches import Watches
from tests.operator.store import Store, until


class Rig:
    def __init__(self):
        self.api, self.cache = Store(), Cache(lambda body: body["metadata"]["name"], lambda *_: None)
        self.watches = Watches(self.api, {PODS: self.cache}, timeout_seconds=60)

    def add(self, name):
        return self.api.add(PODS, {"metadata": {"name": name, "namespace": "team"}})


@pytest.fixture
def rig():
    return Rig()


def test_what_was_deleted_in_a_gap_is_dropped_and_all_pages_count(rig):
    for number in range(600):
        rig.cache.put(rig.add(f"pod-{number}"))
    del rig.api.objects[PODS.path("team", "pod-300")]
    asyncio.run(rig.watches.catch_up())
    assert set(rig.cache.items.values()) == {f"pod-{number}" for number in range(600)} - {"pod-300"}
    assert rig.watches.synced


def test_catching_up_lasts_until_the_watch_has_brought_what_was_listed_and_is_stuck_if_it_never_does(
    rig, monkeypatch, caplog
):
    monkeypatch.setattr(module, "_CATCH_UP_SECONDS", 0.01)
    monkeypatch.setattr(module, "_STUCK_SECONDS", -180)
    body = rig.add("late")

    async def scene():
        catching_up = asyncio.create_task(rig.watches.catch_up())
        await until(lambda: rig.watches.stuck)
        assert not (catching_up.done() or rig.watches.synced)
        rig.cache.put(body)
        await catching_up

    asyncio.run(scene())
    assert (rig.watches.synced, rig.watches.stuck) == (True, False)
    assert "have yet to bring 1 objects" in caplog.text


def test_an_api_server_that_is_away_empties_no_cache_and_fails_no_probe(rig):
    rig.cache.put(rig.add("known"))
    seen = []

    def away_once(*_):
        seen.append((list(rig.cache.items.values()), rig.watches.stuck, rig.watches.synced))
        if len(seen) == 1:
            raise ApiError("no answer")

    rig.api.before = away_once
    asyncio.run(rig.watches.catch_up())
    assert seen == [(["known"], False, False)] * 2


def test_it_waits_until_every_definition_is_served():
    api, rounds = Store(), [[JOBS], [JOBS, TASKS]]

    def install(_, path):
        if path == "/apis":
            served = [{"name": kind.plural} for kind in rounds.pop(0)]
            api.objects = {"/apis": {"groups": [{"name": "freeride.dev"}]}}
            api.objects[f"/apis/{JOBS.api_version}"] = {"resources": served}

    api.before = install
    asyncio.run(Watches(api, dict.fromkeys([JOBS, TASKS, PODS]), 60).await_definitions())
    assert rounds == []
