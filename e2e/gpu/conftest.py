"""GPU time is dear, so the tests share one installation and one trainer, and run in the order of `_FILES`."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

import pytest

from e2e.cluster.kube import SYSTEM, Kube, Refused, namespace, run
from e2e.gpu import measure
from e2e.gpu.node import Node
from e2e.gpu.report import Report
from e2e.gpu.user import REPLAY, RESNET18, STAGE, User
from e2e.harness.host import ROOT
from e2e.harness.target import Target

_FILES = [
    "test_install",
    "test_harvest",
    "test_side_tasks",
    "test_upkeep",
    "test_shared",
    "test_all_waits",
    "test_idle_node",
]
_REPORTED = []


@dataclass(frozen=True)
class Alone:
    """What the two programs do in a plain pod, on a GPU of their own."""

    step_ns: float
    losses: list[float]


class Chart:
    """The release, with default values but for the image."""

    path = str(ROOT / "helm" / "freeride")

    def __init__(self, target):
        self.kube, self._target = Kube(target, SYSTEM), target

    def helm(self, *arguments):
        return run([*self._target.helm, f"--namespace={SYSTEM}", *arguments])

    def deploy(self, tag):
        values, seconds = {"image": {"repository": f"{self._target.registry}/freeride", "tag": tag}}, 75
        if self._target.node_kind == "cpu":
            values, seconds = values | {"backend": "cpu", "cpu": {"cores": [0]}}, 300
        waiting = ["--wait", f"--timeout={seconds}s"]
        self.helm("upgrade", "--install", "freeride", self.path, *waiting, f"--set-json={json.dumps(values)}")


@pytest.fixture(scope="session")
def target():
    return Target.load()


@pytest.fixture(scope="session", autouse=True)
def report(target):
    report = Report(target)
    yield report
    report.state("at-the-end")


@pytest.fixture(scope="session", autouse=True)
def node(target, report):
    kube = Kube(target, SYSTEM)
    kube.apply(namespace(SYSTEM, "privileged"))
    node = Node(kube, f"{target.registry}/freeride:{target.tag}")
    if target.node_kind != "cpu":
        report.figures(gpu=node.gpu("name"), driver=node.gpu("driver_version"))
    return node


@pytest.fixture(scope="session", autouse=True)
def user(target):
    """Its plain pod starts at once, and so runs while the chart is installed."""
    user = User(Kube(target, "team"))
    steps = 400 if user.on_gpu else 40
    user.start_pod("alone", [*RESNET18, f"--steps={steps}"], [*STAGE, f"--iterations={REPLAY}"])
    return user


@pytest.fixture
def on_gpu(user):
    if not user.on_gpu:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def chart(target):
    chart = Chart(target)
    chart.deploy(target.tag)
    return chart


@pytest.fixture(scope="session")
def alone(user, report):
    lines = user.await_output("alone", 90)
    step_ns = measure.step_alone_ns([line for line in lines if "step" in line])
    alone = Alone(step_ns, [line["loss"] for line in lines if "loss" in line])
    report.figures(alone=vars(alone))
    return alone


@pytest.fixture(scope="session")
def trainer(chart, alone, user):
    return user.start_trainer("stage")


@pytest.fixture(scope="session")
def resnet18(trainer, user):
    """The name of a side task that stays at work beside the trainer."""
    user.delete("sidetasks")
    user.start_task("steady", [*RESNET18, "--steps=0"], gpuMemory="8Gi" if user.on_gpu else "1Gi")
    user.await_steps("steady")
    return "steady"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    outcome = yield
    # A fixture that has failed raises the same error for each test that needs it.
    if outcome.failed and "report" in item.funcargs and call.excinfo and call.excinfo.value not in _REPORTED:
        _REPORTED.append(call.excinfo.value)
        from_node = []
        with suppress(KeyError, Refused):
            from_node.append(item.funcargs["node"].describe())
        item.funcargs["report"].state(
            "failed-" + re.sub(r"\W+", "_", item.name), str(call.excinfo.value), *from_node
        )
    return outcome


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: _FILES.index(item.path.stem) if item.path.stem in _FILES else len(_FILES))
