"""What the sidecar's pod adds to the harvester's snapshots."""

import subprocess
from dataclasses import replace

import pytest

from freeride_api.node import NodeStatus
from freeride_api.states import DeviceState, Overhead, Unharvested
from freeride_sidecar.cluster import cgroups
from freeride_sidecar.cluster.harvest_node import with_devices, with_earlier_totals
from freeride_sidecar.cluster.silent_trainers import SilentTrainers
from freeride_sidecar.cluster.trainers import Hold
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.model import Trainer
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling.arbiter import Tuning


@pytest.fixture
def device(tmp_path):
    """A snapshot of a device whose trainer is silent."""
    backend = CpuBackend()
    core = backend.devices()[0]
    harvester = Harvester(core, backend, Ledger(tmp_path), Tuning())
    harvester.assign(Trainer("trainer", "team/gpt", (core.id,)), [], 1)
    return harvester.snapshot()


def test_every_total_outlasts_a_sidecar(device):
    split = {"unharvested_seconds": {Unharvested.OVERHEAD: 1}, "overhead_seconds": {Overhead.REST: 1}}
    node = with_devices(NodeStatus(), [replace(device, wake_up_delay_seconds=0.25, **split)])
    (both,) = with_earlier_totals(node, node).devices
    assert (both.unharvested_seconds, both.overhead_seconds) == ({"overhead": 2}, {"rest": 2})
    assert both.wake_up_delay_seconds == 0.5


def test_a_silent_trainers_cause_comes_from_the_container_that_holds_its_device(device, monkeypatch):
    trainer, node = Trainer("trainer", "team/gpt", (device.id,)), with_devices(NodeStatus(), [device])
    with subprocess.Popen(["cat"], env={}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        cat.stdin.write(b"\n")
        cat.stdout.readline()
        monkeypatch.setattr(cgroups, "is_in_container", lambda name, pid: (name, pid) == ("main", cat.pid))
        silent = SilentTrainers()

        def silence(container, reported=node):
            silent.look([device], [trainer], {device.id: Hold(container_id=container)})
            return silent.describe(reported).devices[0].silence

        assert "its program cat has not loaded" in silence("main")
        assert silence("main", node.but(devices=(node.devices[0].but(owner="next trainer"),))) == ""
        assert silence("main", node.but(devices=(node.devices[0].but(state=DeviceState.READY),))) == ""
        assert silence("restarted") == ""
