"""The sidecar's Prometheus metrics. They are a view of the latest snapshot, so series go with their task."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from freeride_api.states import EvictionReason, Overhead, Unharvested
from freeride_sidecar.model import DeviceSnapshot, TaskSnapshot

_Labels = dict[str, str]
_Key = TypeVar("_Key")

_OF_TRAINERS: dict[str, tuple[str, Callable[[DeviceSnapshot], float | None]]] = {
    "iterations_total": ("Training iterations seen.", lambda device: device.iterations),
    "training_seconds_total": (
        "Time in training, bubbles included.",
        lambda device: device.training_seconds,
    ),
    "bubble_seconds_total": ("Time in bubbles.", lambda device: device.bubble_seconds),
    "harvested_seconds_total": ("Bubble time that side tasks used.", lambda device: device.harvested_seconds),
    "wake_up_delay_seconds_total": (
        "Time by which side work made the trainer late as its waits ended.",
        lambda device: device.wake_up_delay_seconds,
    ),
    "slowdown_ratio": ("Measured rise in the stage's compute time.", lambda device: device.slowdown),
    "time_increase_ratio": ("Measured rise in iteration time.", lambda device: device.time_increase),
    "slowdown_budget_ratio": ("The most that either may rise.", lambda device: device.max_slowdown),
    "memory_offered_bytes": ("Device memory on offer to side tasks.", lambda device: device.offered_bytes),
    "memory_lendable_bytes": ("Device memory on loan in long waits.", lambda device: device.lendable_bytes),
    "recalls_total": ("The trainer's allocations that waited for side tasks.", lambda device: device.recalls),
    "recall_seconds_total": ("How long they waited.", lambda device: device.recall_seconds),
    "trainer_memory_peak_bytes": (
        "The trainer's peak device memory.",
        lambda device: device.trainer_peak_bytes,
    ),
}
_OF_TASKS: dict[str, tuple[str, Callable[[TaskSnapshot], float]]] = {
    "steps_total": ("Steps done, those of earlier attempts included.", lambda task: task.steps),
    "harvested_seconds_total": ("Bubble time that the pod used.", lambda task: task.harvested_seconds),
    "overruns_total": ("Times that it ran past the end of a grant.", lambda task: task.overruns),
    "memory_used_bytes": ("Device memory in use.", lambda task: task.memory_bytes),
    "memory_quota_bytes": ("Device memory that it may use.", lambda task: task.quota_bytes),
    "parks_total": ("Times that its memory was moved to the host.", lambda task: task.parks),
    "parked_bytes": ("What of its device memory is on the host.", lambda task: task.parked_bytes),
}


class Metrics(Collector):
    """A Prometheus collector over the devices' latest snapshots."""

    def __init__(self, version: str, backend: str) -> None:
        self._build = {"version": version, "backend": backend}
        self._latest: tuple[Sequence[DeviceSnapshot], Mapping[str, str]] = (), {}
        self._evictions = Counter({reason: 0 for reason in EvictionReason if reason.by_sidecar})
        self._counted: set[str] | None = None

    def update(self, devices: Sequence[DeviceSnapshot], pod_names: Mapping[str, str]) -> None:
        """`pod_names` are by UID."""
        evicted = {
            task.owner: task.eviction.reason for device in devices for task in device.tasks if task.eviction
        }
        # What the first snapshot holds, an earlier sidecar has counted.
        if self._counted is not None:
            self._evictions.update(reason for owner, reason in evicted.items() if owner not in self._counted)
        self._counted = set(evicted)
        earlier = {device.id: device for device in self._latest[0]}
        self._latest = [_never_falling(device, earlier.get(device.id)) for device in devices], pod_names

    def collect(self) -> Iterator[Metric]:
        devices, pod_names = self._latest
        trained = [(_labels(device), device) for device in devices if device.job]
        tasks = [
            (labels | {"side_task": task.name, "side_pod": pod_names.get(task.owner, task.owner)}, task)
            for labels, device in trained
            for task in device.tasks
            if not task.ended
        ]
        yield _family("sidecar_build_info", "The sidecar's version and back end.", [(self._build, 1)])
        states = (({"device": device.id, "state": device.state}, 1) for device in devices)
        yield _family("device_state", "1 for the state that the device is in.", states)
        memory = (({"device": device.id}, device.total_bytes) for device in devices)
        yield _family("device_memory_bytes", "All of the device's memory.", memory)
        evictions = (({"reason": str(reason)}, count) for reason, count in self._evictions.items())
        yield _family("evictions_total", "Side pods that this sidecar has evicted.", evictions)
        for name, (text, of_device) in _OF_TRAINERS.items():
            yield _family(name, text, ((labels, of_device(device)) for labels, device in trained))
        yield _family(
            "unharvested_seconds_total",
            "Bubble time that went unused.",
            (
                (labels | {"cause": cause}, device.unharvested_seconds.get(cause, 0))
                for labels, device in trained
                for cause in Unharvested
            ),
        )
        yield _family(
            "overhead_seconds_total",
            "The parts of the unused bubble time whose cause is overhead.",
            (
                (labels | {"part": part}, device.overhead_seconds.get(part, 0))
                for labels, device in trained
                for part in Overhead
            ),
        )
        yield _resume_latency(trained)
        for name, (text, of_task) in _OF_TASKS.items():
            yield _family(f"side_task_{name}", text, ((labels, of_task(task)) for labels, task in tasks))


def _never_falling(device: DeviceSnapshot, earlier: DeviceSnapshot | None) -> DeviceSnapshot:
    """Overhead dips from a grant's end to its bubble's, and Prometheus would take that for a reset."""
    if earlier is None or earlier.owner != device.owner or earlier.bubble_seconds > device.bubble_seconds:
        return device
    return replace(
        device,
        unharvested_seconds=_highest(device.unharvested_seconds, earlier.unharvested_seconds),
        overhead_seconds=_highest(device.overhead_seconds, earlier.overhead_seconds),
    )


def _highest(now: Mapping[_Key, float], earlier: Mapping[_Key, float]) -> dict[_Key, float]:
    return {key: max(seconds, earlier.get(key, 0)) for key, seconds in now.items()}


def _labels(device: DeviceSnapshot) -> _Labels:
    # Prometheus puts its own `job`, `namespace` and `pod` on every series.
    return {"device": device.id, "training_job": device.job or "", "stage": ",".join(map(str, device.stages))}


def _family(name: str, text: str, samples: Iterable[tuple[_Labels, float | None]]) -> Metric:
    name = f"freeride_{name}"
    family = CounterMetricFamily(name, text) if name.endswith("_total") else GaugeMetricFamily(name, text)
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, labels, value)
    return family


def _resume_latency(trained: Iterable[tuple[_Labels, DeviceSnapshot]]) -> Metric:
    name = "freeride_resume_latency_seconds"
    family = Metric(
        name, "From a bubble's opening to a side task's resumption, over recent bubbles.", "summary"
    )
    for labels, device in trained:
        if latencies := sorted(device.resume_latencies_seconds):
            for quantile in (0.5, 0.99):
                family.add_sample(
                    name, labels | {"quantile": str(quantile)}, latencies[int(quantile * len(latencies))]
                )
    return family
