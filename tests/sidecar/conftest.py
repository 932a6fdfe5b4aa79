import pytest

from tests.sidecar.rig import open_rig


@pytest.fixture
def rig(tmp_path):
    with open_rig(tmp_path) as rig:
        rig.train()
        yield rig
