"""How long a side task's memory may take to move, by a clock that the test turns."""

import pytest

from freeride.pages import AccountWord, OrderWord, Page, Place
from freeride_api.states import EvictionReason
from freeride_sidecar.harvest.parking import Parking
from freeride_sidecar.model import Eviction

PID, SIZE, TICK_NS = 7, 1 << 20, 10_000_000
REASON = Eviction(EvictionReason.EXCLUSIVE, "the trainer has asked for the whole device")


class Returning:
    """A parked task that has just been told to return."""

    def __init__(self):
        self.parking, self.now_ns = Parking(REASON, frozenset()), 0
        self.parking.limit(SIZE, SIZE)
        orders, accounts = self.parking.connect("gate", PID, 1, SIZE)
        self.pages = Page(orders, writable=False), Page(accounts)
        self.orders, self.account = (page.words for page in self.pages)
        self.account[AccountWord.TAKEN] = self.account[AccountWord.PINNED] = SIZE
        self.account[AccountWord.PLACE] = Place.HOST
        self.parking.read(frozenset({PID}), frozenset({PID}), 0)
        self.parking.order(None, self.now_ns)

    def wait(self, seconds):
        for _ in range(round(seconds * 1e9 / TICK_NS)):
            self.now_ns += TICK_NS
            self.parking.follow(self.now_ns)
            if self.parking.overdue:
                return


@pytest.fixture
def task():
    task = Returning()
    yield task
    task.parking.pages.close()


@pytest.mark.parametrize("stopped_seconds", [0, 2.5, 4.99])
def test_a_return_has_its_whole_time_however_late_it_begins(task, stopped_seconds):
    task.wait(stopped_seconds)
    task.account[AccountWord.PLACE] = Place.MOVING
    task.wait(4.9)
    assert not task.parking.overdue
    task.account[AccountWord.PLACE], task.account[AccountWord.RESIDENT] = Place.DEVICE, SIZE
    task.account[AccountWord.DONE] = task.orders[OrderWord.MOVE]
    task.wait(0.01)
    assert not task.parking.holds


def test_a_return_that_never_begins_leaves_the_task_parked(task):
    task.wait(6)
    assert (task.parking.overdue, task.parking.parked) == (False, True)


def test_a_task_gains_no_time_by_beginning_its_return_again(task):
    for place in (Place.MOVING, Place.HOST, Place.MOVING):
        task.account[AccountWord.PLACE] = place
        task.wait(2)
    assert task.parking.overdue
