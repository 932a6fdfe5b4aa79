import secrets

import pytest

from e2e.cluster import manifests
from e2e.cluster.kube import NODE_LABEL, PATIENCE_SECONDS, SYSTEM, Kube, Release, eventually
from e2e.harness.target import Target


@pytest.fixture(scope="session")
def release():
    """Two labelled nodes with a probe on each. The chart is installed by the fixture that needs it."""
    target = Target.load()
    kube = Kube(target, SYSTEM)
    nodes = [node["metadata"]["name"] for node in kube.list("nodes") if not node["spec"].get("taints")][:2]
    assert len(nodes) == 2, "the tests need two nodes without taints"
    release = Release(target, nodes)
    try:
        kube("label", "--overwrite", "nodes", *nodes, f"{NODE_LABEL}=true")
        kube.apply(_namespace(SYSTEM, "privileged"))
        host_paths = {"/host/cgroup": "/sys/fs/cgroup", "/host/plugins": "/var/lib/kubelet/device-plugins"}
        image = release.image("freeride-e2e")
        kube.apply(
            manifests.node_agent("probe", image, ["sleep", "infinity"], {NODE_LABEL: "true"}, host_paths)
        )
        yield release
    finally:
        if not target.disposable:
            release.uninstall()
            kube("delete", "namespaces,persistentvolumes", f"--selector={NODE_LABEL}")
            definitions = [
                f"{kind}.freeride.dev" for kind in ("pipelinetrainingjobs", "sidetasks", "harvestnodes")
            ]
            kube("delete", "crd", "--ignore-not-found", *definitions)
            kube("label", "nodes", *nodes, f"{NODE_LABEL}-")


@pytest.fixture
def cpu(release):
    """The release with the cpu back end: one device on each node."""
    release.install()
    release.kube("rollout", "status", "daemonset/probe", f"--timeout={PATIENCE_SECONDS}s")
    return release


@pytest.fixture(scope="session")
def light(release):
    return manifests.Light(release.image("freeride-e2e"))


@pytest.fixture
def new_namespace(release):
    """Makes namespaces. Afterwards, deleting what is in them must leave no pod and nothing frozen."""
    made = []

    def make(security="restricted"):
        kube = Kube(release.target, f"e2e-{secrets.token_hex(3)}")
        made.append(kube)
        kube.apply(_namespace(kube.namespace, security))
        eventually(lambda: kube.get("serviceaccount", "default"), "the namespace's service account")
        return kube

    yield make
    try:
        for kube in made:
            kube("delete", "st,ptj,statefulsets,pods", "--all", "--wait=false")
        for kube in made:
            eventually(lambda kube=kube: not kube.list("pods"), f"the pods of {kube.namespace} to go")
        assert [release.frozen_cgroups(node) for node in release.nodes] == [[], []]
    finally:
        for kube in made:
            kube("delete", "namespace", kube.namespace, "--wait=false")


@pytest.fixture
def kube(new_namespace):
    """kubectl in a new namespace under Pod Security `restricted`."""
    return new_namespace()


@pytest.fixture
def checkpoints(kube):
    """A SideTask's `checkpoint`, on a volume that both nodes share."""
    kube.apply(*manifests.volume(kube.namespace, "checkpoints", kube.target.shared_dir))
    return {"path": "/checkpoints", "interval": "1h"}


def _namespace(name, security):
    labels = {NODE_LABEL: "true", "pod-security.kubernetes.io/enforce": security}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "release" in item.funcargs:
        report.sections.append(("the cluster", item.funcargs["release"].describe()))
    return report


def pytest_collection_modifyitems(items):
    """So that the chart is installed once for each back end."""
    items.sort(key=lambda item: ("nvidia" in item.fixturenames, "uninstall" in item.name))
