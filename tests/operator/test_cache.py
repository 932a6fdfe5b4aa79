import pytest

from freeride_operator.kube.cache import Cache


def body(version, value, uid="a"):
    return {"metadata": {"name": uid, "uid": uid, "resourceVersion": str(version)}, "value": value}


@pytest.fixture
def changes():
    return []


@pytest.fixture
def cache(changes):
    return Cache(lambda body: int(body["value"]), lambda _, old, new: changes.append((old, new)))


def test_a_watch_that_trails_our_own_write_changes_nothing(cache, changes):
    for version, value in ((10, 2), (9, 1), (10, 2), (11, 2)):
        cache.put(body(version, value))
    assert changes == [(None, 2)]


def test_a_late_answer_does_not_bring_a_deleted_object_back(cache):
    cache.drop("a")
    cache.put(body(5, 1))
    assert cache.items == {}


def test_a_list_drops_what_was_deleted_unseen_and_keeps_what_is_newer_than_itself(cache):
    for version, uid in ((1, "deleted"), (2, "listed"), (9, "newer")):
        cache.put(body(version, 1, uid))
    cache.keep_only({"listed": 2}, list_version=5)
    assert cache.items.keys() == {"listed", "newer"}


def test_an_index_follows_changes(cache):
    parity = cache.index(lambda value: [value % 2])
    cache.put(body(1, 1))
    cache.put(body(2, 2))
    assert (parity[0], parity[1]) == ([2], [])


def test_an_object_that_cannot_be_read_holds_nothing_up(cache, caplog):
    cache.put(body(1, "nonsense"))
    assert cache.has_seen("a", 1)
    assert "nonsense" in caplog.text
