import os
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.cluster import manifests
from e2e.cluster.kube import LANE_LABEL, NODE_LABEL, namespaces
from e2e.cluster.release import Release
from e2e.harness.host import TOOLS
from e2e.harness.target import Target


@pytest.fixture(scope="session")
def release():
    """The chart is installed by the fixture that needs it."""
    lane = os.environ.get("E2E_LANE")
    release = Release(Target.load(), lane and int(lane))
    kube = release.kube
    try:
        yield release
    finally:
        if not release.target.disposable:
            release.uninstall()
            kube("delete", "namespaces,persistentvolumes", f"--selector={NODE_LABEL}")
            definitions = [
                f"{kind}.freeride.dev" for kind in ("pipelinetrainingjobs", "sidetasks", "harvestnodes")
            ]
            kube("delete", "crd", "--ignore-not-found", *definitions)
            kube("label", "nodes", *release.nodes, f"{NODE_LABEL}-", f"{LANE_LABEL}-")


@pytest.fixture
def cpu(release):
    """The release with the cpu back end: one device on each node."""
    release.install("cpu")
    return release


@pytest.fixture
def nvidia(release):
    """The release with the nvidia back end: four stand-ins for GPUs on each node."""
    release.install("nvidia")
    return release


@pytest.fixture(scope="session")
def light(release):
    return manifests.Light(release.image("freeride-e2e"))


@pytest.fixture
def new_namespace(release):
    with namespaces(release) as make:
        yield make


@pytest.fixture
def kube(new_namespace):
    """kubectl in a new namespace under Pod Security `restricted`."""
    return new_namespace()


@pytest.fixture
def checkpoints(kube):
    """A SideTask's `checkpoint`, on a volume that both nodes share."""
    kube.apply(*manifests.volume(kube.namespace, "checkpoints", kube.target.shared_dir))
    return {"path": "/checkpoints", "interval": "1h"}


@pytest.fixture
def plugin(release, tmp_path):
    """`kubectl freeride`, found by kubectl on PATH as users have it. With `status=None` it may fail."""
    target = release.target
    # kubectl takes no flag before a plugin's name.
    kubectl, *flags = target.kubectl[len(target.beside_kubectl) :]
    path = os.pathsep.join([str(Path(sys.executable).parent), str(TOOLS), os.environ["PATH"]])

    def run(*arguments, status=0):
        command = [*target.beside_kubectl, kubectl, "freeride", *arguments, *flags]
        result = subprocess.run(
            command, env=os.environ | {"PATH": path}, cwd=tmp_path, capture_output=True, text=True
        )
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result.stderr if status == 2 else result.stdout

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "release" in item.funcargs:
        report.sections.append(("the cluster", item.funcargs["release"].describe()))
    return report


def pytest_collection_modifyitems(items):
    """So that the chart is installed once for each back end, and undone only by its last test."""
    items.sort(key=lambda item: ("nvidia" in item.fixturenames, item.path.name == "test_release.py"))
