from freeride_api.names import Backend
from freeride_operator.objects.nodes import Node, absence_on
from tests.operator.builders import at

LINK, MPS = "freeride.dev/link", "freeride.dev/mps"


def test_only_a_node_that_has_had_a_sidecar_can_miss_it():
    assert absence_on(Node("a", ready=False), Backend.CPU, None, at(0)) is None
    assert absence_on(Node("a", allocatable={LINK: 256}), Backend.CPU, None, at(0)) is None
    assert absence_on(Node("a", allocatable={LINK: 0}), Backend.CPU, None, at(0)).certain


def test_an_absence_counts_from_when_a_ready_node_first_lacked_the_link():
    lost = absence_on(Node("a", allocatable={LINK: 256}, ready=False), Backend.CPU, None, at(0))
    back = absence_on(Node("a", allocatable={LINK: 0}), Backend.CPU, lost, at(100))
    still = absence_on(Node("a", allocatable={LINK: 0}), Backend.CPU, back, at(110))
    assert (lost.certain, still.certain, still.since) == (False, True, at(100))


def test_on_a_gpu_node_the_link_says_nothing_of_the_sidecar():
    assert absence_on(Node("a", allocatable={LINK: 256, MPS: 0}), Backend.NVIDIA, None, at(0)).certain
    assert absence_on(Node("a", allocatable={LINK: 0, MPS: 256}), Backend.NVIDIA, None, at(0)) is None
