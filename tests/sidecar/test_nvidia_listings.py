"""The `nvidia` back end on a stand-in for NVML."""

from types import SimpleNamespace

import pynvml
import pytest

from freeride_sidecar.host import nvidia


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(used=100, by_pid={7: 100}, listings=0, now=0.0, opened=0)

    def listing(_):
        gpu.listings += 1
        return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in gpu.by_pid.items()]

    calls = {
        "nvmlInit": lambda: setattr(gpu, "opened", gpu.opened + 1),
        "nvmlShutdown": lambda: setattr(gpu, "opened", gpu.opened - 1),
        "nvmlDeviceGetMinorNumber": lambda _: 0,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetMigMode": lambda _: [0, 0],
        "nvmlDeviceGetUUID": lambda _: "GPU-0",
        "nvmlDeviceGetName": lambda _: "stand-in",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=1000, free=1000 - gpu.used),
        "nvmlDeviceGetComputeRunningProcesses": listing,
        "nvmlDeviceGetMPSComputeRunningProcesses": lambda _: [],
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.setattr(nvidia, "time", SimpleNamespace(monotonic=lambda: gpu.now))
    backend = nvidia.NvidiaBackend(None)
    gpu.read = lambda *pids: backend.usage(backend.devices()[0], frozenset(pids)).bytes_by_pid
    for _ in range(10):
        gpu.read(7)
    return gpu


def test_a_steady_gpus_processes_are_not_listed_at_every_reading(gpu):
    assert gpu.listings == 2


def test_a_change_in_the_total_or_in_the_processes_is_seen_at_once(gpu):
    gpu.used, gpu.by_pid = 150, {7: 150}
    assert gpu.read(7) == {7: 150}
    gpu.read(7)
    gpu.by_pid = {8: 150}
    assert gpu.read(8) == {8: 150}


def test_a_listing_that_lags_behind_the_total_is_not_kept(gpu):
    gpu.used = 150
    assert gpu.read(7) == {7: 100}
    gpu.by_pid = {7: 150}
    assert gpu.read(7) == {7: 150}


@pytest.mark.parametrize(
    ("listed", "holders"),
    [({7: 100, 8: 0}, {7: 100}), ({7: 100, 8: None}, {7: 100}), ({8: 0}, {}), ({8: None}, {8: 0})],
)
def test_a_process_that_has_only_initialised_the_driver_is_not_on_the_gpu(gpu, listed, holders):
    gpu.by_pid = listed
    assert gpu.read(7, 8) == holders


def test_changes_that_cancel_out_are_seen_within_a_second(gpu):
    gpu.by_pid, gpu.now = {7: 60, 9: 40}, 1.0
    assert gpu.read(7) == {7: 60, 9: 40}


def test_an_idle_gpus_driver_is_let_go_so_that_it_can_be_upgraded(gpu):
    gpu.now = 1.0
    assert (gpu.read(), gpu.opened) == ({7: 100}, 1)
    gpu.now = 10.0
    assert (gpu.read(), gpu.opened) == ({}, 0)
    assert (gpu.read(7), gpu.opened) == ({7: 100}, 1)
