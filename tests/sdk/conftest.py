import os

import pytest

from tests.sdk.restarts import Server, Task


@pytest.fixture(autouse=True)
def no_sidecar(monkeypatch):
    for name in [name for name in os.environ if name.startswith("FREERIDE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def task(tmp_path):
    return Task(tmp_path)


@pytest.fixture(scope="session")
def torch_server():
    with Server("torch", "numpy.random") as server:
        yield server
