from contextlib import contextmanager

import pytest

from e2e.cluster.faults.scene import Scene
from e2e.cluster.kube import namespaces
from tests.figures import keep

_TIMES = []


@pytest.fixture(scope="session")
def staged(release, light):
    """Sets a scene, and afterwards lets its training finish."""
    if not release.target.disposable:
        pytest.skip("breaks nodes")

    @contextmanager
    def stage(backend, **options):
        release.install(backend)
        with namespaces(release) as new_namespace:
            scene = Scene(release, new_namespace(), light, lambda *entry: _TIMES.append(entry), **options)
            yield scene
            scene.finish()

    return stage


@pytest.fixture
def boxed(release):
    if not release.target.boxed:
        pytest.skip(
            "cuts the power or the programs of a machine, which only the cluster in namespaces allows"
        )


def pytest_terminal_summary(terminalreporter):
    if _TIMES:
        keep("recovery-cluster", seconds=[[what, round(seconds, 1)] for what, seconds in _TIMES])
        terminalreporter.section("recovery times")
    for what, seconds in _TIMES:
        terminalreporter.line(f"{seconds:6.1f} s  {what}")
