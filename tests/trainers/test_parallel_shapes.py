import pytest

from tests.trainers.harvesting import harvested
from tests.trainers.rig import Rig


@pytest.fixture(scope="module")
def rig():
    """Two ranks to a device, which is in a bubble only while both wait."""
    with Rig(4, devices=2) as rig:
        yield rig


@pytest.mark.parametrize("split", ["data", "tensor"])
@pytest.mark.slow
@pytest.mark.ci
def test_two_stages_by_two_replicas_are_harvested(rig, split):
    with harvested(rig, "torch", schedule="1F1B", replicas=2, split=split):
        assert [set(device.snapshot().stages) for device in rig.devices] == [{0}, {1}]


def test_four_stages_with_an_odd_number_of_micro_batches_are_harvested(rig):
    with harvested(rig, "torch", schedule="GPipe", micro_batches=3):
        assert [set(device.snapshot().stages) for device in rig.devices] == [{0, 2}, {1, 3}]
