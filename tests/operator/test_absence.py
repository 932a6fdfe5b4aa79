from freeride_operator.absence import absence_on
from freeride_operator.nodes import Node
from tests.operator.builders import at

LINK = "freeride.dev/link"


def test_only_a_node_that_has_had_a_sidecar_can_miss_it():
    assert absence_on(Node("a", ready=False), None, at(0)) is None
    assert absence_on(Node("a", allocatable={LINK: 256}), None, at(0)) is None
    assert absence_on(Node("a", allocatable={LINK: 0}), None, at(0)).certain


def test_an_absence_counts_from_when_a_ready_node_first_lacked_the_link():
    lost = absence_on(Node("a", allocatable={LINK: 256}, ready=False), None, at(0))
    back = absence_on(Node("a", allocatable={LINK: 0}), lost, at(100))
    still = absence_on(Node("a", allocatable={LINK: 0}), back, at(110))
    assert (lost.certain, still.certain, still.since) == (False, True, at(100))
