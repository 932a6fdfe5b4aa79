from itertools import pairwise
from types import SimpleNamespace

from freeride_api.states import EvictionReason
from freeride_cli.local.launcher import news_of_parking
from freeride_sidecar.model import Eviction

WHY = Eviction(EvictionReason.EXCLUSIVE, "the trainer asked")


def told(*changes):
    usual = {"eviction": None, "ended": False, "cannot_park": "", "parked": None, "parks": 0}
    snapshots = [None, *(SimpleNamespace(**usual | each) for each in changes)]
    return [news for pair in pairwise(snapshots) if (news := news_of_parking(*pair))]


def test_the_first_three_parks_are_told_each_with_its_return():
    changes = [
        each
        for done in range(5)
        for each in ({"parked": WHY, "parks": done}, {"parked": WHY, "parks": done + 1}, {"parks": done + 1})
    ]
    assert told({}, *changes) == ["is being parked: the trainer asked", "is back on its device"] * 3


def test_a_task_that_ends_while_parked_is_not_said_to_be_back():
    assert told({"parked": WHY}, {"ended": True}) == ["is being parked: the trainer asked"]


def test_what_keeps_a_task_from_being_parked_is_told_once_beforehand():
    obstacle = {"cannot_park": "it has managed memory"}
    assert told({}, obstacle, obstacle) == [
        "cannot be parked, and would be evicted instead: it has managed memory"
    ]
