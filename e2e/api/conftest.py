import itertools

import pytest

from e2e.api.control_plane import Operator, control_plane
from e2e.api.simulated import Node, Tenant

_numbers = itertools.count()


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as api:
        yield api


@pytest.fixture(scope="module")
def operator(api):
    tolerations = '[{"key": "nvidia.com/gpu", "operator": "Exists"}]'
    with Operator(
        api, f"--side-tolerations={tolerations}", "--training-price=4", "--side-price=1"
    ) as operator:
        yield operator
    assert "Traceback" not in operator.log.read_text()


@pytest.fixture
def new_tenant(api):
    tenants = []

    def make():
        tenants.append(Tenant(api, f"tenant-{next(_numbers)}"))
        return tenants[-1]

    yield make
    for tenant in tenants:
        api.delete("sidetasks", tenant.name)
        api.delete("pipelinetrainingjobs", tenant.name)
        api.delete("pods", tenant.name, gracePeriodSeconds=0)


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture
def new_node(api):
    yield lambda **options: Node(api, f"node-{next(_numbers)}", **options)
    api.delete("harvestnodes", None)
    api.delete("nodes", None)


@pytest.fixture
def node(new_node):
    return new_node()
