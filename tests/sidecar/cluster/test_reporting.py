import re
from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from freeride_api.client import ApiError
from freeride_api.node import NodeStatus
from freeride_api.states import EvictionReason, Overhead, Unharvested
from freeride_sidecar.cluster.harvest_node import HarvestNodeWriter, with_devices
from freeride_sidecar.cluster.metrics import Metrics
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.model import Eviction, Task, Trainer
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling.arbiter import Tuning

EVICTION = Eviction(EvictionReason.PAUSE_TIMEOUT, "too slow")


@pytest.fixture
def device(tmp_path):
    """A snapshot of a device with a trainer and one side task."""
    backend = CpuBackend()
    core = backend.devices()[0]
    harvester = Harvester(core, backend, Ledger(tmp_path), Tuning())
    harvester.assign(
        Trainer("trainer", "team/gpt", (core.id,)), [Task("uid", "team/resnet", core.id, 1 << 30)], 1
    )
    return harvester.snapshot()


def with_task(device, **changes):
    return replace(device, tasks=(replace(device.tasks[0], **changes),))


class Recorder:
    def __init__(self):
        self.exists, self.statuses, self.now = False, [], 0
        self.writer = HarvestNodeWriter(self, "node1", lambda: self.now)

    def read(self, path):
        return {"metadata": {"uid": "node-uid"}}

    def find(self, path):
        return {"status": (self.statuses or [{}])[-1]} if self.exists else None

    def create(self, kind, body):
        self.exists = True

    def overwrite_status(self, kind, name, status):
        if not self.exists:
            raise ApiError("not found", 404)
        self.statuses.append(status)

    def writes(self, now, device):
        self.now, before = now, len(self.statuses)
        self.writer.report(with_devices(NodeStatus(), [device]))
        return len(self.statuses) > before


def test_status_is_written_only_on_change_and_figures_wait_their_turn(device):
    api = Recorder()
    assert api.writes(0, with_task(device, steps=1))
    assert not api.writes(1, with_task(device, steps=5))
    assert api.writes(4, with_task(device, steps=9))
    assert not api.writes(1000, with_task(device, steps=9))


def test_a_new_sidecar_goes_on_from_the_totals_of_the_same_trainer_and_not_of_another(device):
    api = Recorder()

    def after_a_restart(snapshot):
        api.writer = HarvestNodeWriter(api, "node1", lambda: api.now)
        api.writes(0, snapshot)
        api.writes(10, with_task(snapshot, steps=1))
        (written,) = api.statuses[-1]["devices"]
        return written["bubbleSeconds"], written["harvestedSeconds"], written["tasks"][0]["harvestedSeconds"]

    worked = with_task(replace(device, bubble_seconds=4, harvested_seconds=3), harvested_seconds=3)
    assert [after_a_restart(worked) for _ in range(3)] == [(4, 3, 3), (8, 6, 6), (12, 9, 9)]
    assert after_a_restart(replace(worked, owner="next trainer")) == (4, 3, 3)


def test_an_eviction_and_an_end_are_written_at_once(device):
    api = Recorder()
    api.writes(0, device)
    assert api.writes(0, with_task(device, eviction=EVICTION))
    assert api.writes(0, with_task(device, eviction=EVICTION, ended=True))
    assert api.statuses[-1]["devices"][0]["tasks"][0]["eviction"]["reason"] == "PauseTimeout"
    assert [status["sideTasks"] for status in api.statuses] == [1, 1, 0]


def test_a_deleted_harvest_node_comes_back(device):
    api = Recorder()
    api.writes(0, device)
    api.exists = False
    assert api.writes(60, device)


def scrape(metrics, device):
    metrics.update([device], {"uid": "resnet-0-abc"})
    registry = CollectorRegistry()
    registry.register(metrics)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return [sample for family in families for sample in family.samples]


def test_a_tasks_series_go_when_it_does_and_its_eviction_is_counted_once(device):
    metrics = Metrics("1.0", "cpu")
    (steps,) = (
        each for each in scrape(metrics, with_task(device, steps=7)) if each.name.endswith("steps_total")
    )
    assert (steps.value, steps.labels["side_task"], steps.labels["side_pod"]) == (
        7,
        "team/resnet",
        "resnet-0-abc",
    )

    scrape(metrics, with_task(device, eviction=EVICTION))
    samples = scrape(metrics, with_task(device, eviction=EVICTION, ended=True))

    assert not [each for each in samples if "side_task" in each.labels]
    counted = {
        each.labels["reason"]: each.value for each in samples if "reason" in each.labels and each.value
    }
    assert counted == {"PauseTimeout": 1}


@pytest.mark.parametrize(
    ("field", "label", "key"),
    [("unharvested_seconds", "cause", Unharvested.OVERHEAD), ("overhead_seconds", "part", Overhead.UNUSED)],
)
def test_unused_seconds_fall_only_when_the_count_starts_again(device, field, label, key):
    metrics = Metrics("1.0", "cpu")

    def overhead(seconds, bubble_seconds):
        now = replace(device, bubble_seconds=bubble_seconds, **{field: {key: seconds}})
        return next(each.value for each in scrape(metrics, now) if each.labels.get(label) == key)

    assert [overhead(5, 50), overhead(4.9, 50), overhead(5.1, 51), overhead(0.1, 1)] == [5, 5, 5.1, 0.1]


def test_the_metrics_are_those_that_are_documented(device, pytestconfig):
    busy = replace(device, slowdown=0.0, time_increase=0.0, resume_latencies_seconds=(0.001,))
    page = (pytestconfig.rootpath / "docs" / "metrics.md").read_text()
    documented = re.findall(r"^\| `(freeride_\w+)`", page.partition("## Of the operator")[0], re.MULTILINE)
    assert {each.name for each in scrape(Metrics("1.0", "cpu"), busy)} == set(documented)
