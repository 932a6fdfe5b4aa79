"""The operator's Prometheus metrics."""

from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.savings import Prices
from freeride_api.task import SideTask, TaskStatus

BUILD_INFO = Gauge("freeride_operator_build_info", "The operator's version.", ["version"])
API_WRITES = Counter(
    "freeride_operator_api_writes",
    "Requests that the operator sent to change an object.",
    ["resource", "verb"],
)
RECONCILE_ERRORS = Counter(
    "freeride_operator_reconcile_errors", "Reconciles that failed and will be tried again.", ["kind"]
)
QUEUE_LENGTH = Gauge("freeride_queue_length", "Side tasks with an index that no device can take at present.")
QUEUE_WAIT = Histogram(
    "freeride_queue_wait_seconds",
    "Time from a side task's creation to its first placement.",
    buckets=(1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600),
)

BUILD_INFO.labels(version("freeride-k8s")).set(1)
# Prometheus sees no increase in a series that is born at 1.
RECONCILE_ERRORS.labels(names.JOB_KIND)
RECONCILE_ERRORS.labels(names.TASK_KIND)


def count_write(plural: str, verb: str) -> None:
    API_WRITES.labels(plural, verb).inc()


class Savings(Collector):
    """Exports each running job's saving from its status, so a series goes when its job ends."""

    def __init__(self, jobs: Mapping[str, PipelineTrainingJob], prices: Prices) -> None:
        self._jobs, self._prices = jobs, prices

    def collect(self) -> Iterator[Metric]:
        saving = GaugeMetricFamily(
            "freeride_cost_saving_ratio",
            "The price of the side work, less that of the extra training time, over that of training alone.",
            labels=["training_job"],
        )
        # By name, because a job that was replaced may linger for a moment.
        for key, status in {job.metadata.key: job.status for job in self._jobs.values()}.items():
            ratio = status.savings.cost_saving if status.savings else None
            if status.phase == names.Phase.RUNNING and ratio is not None:
                saving.add_metric([key], ratio)
        yield saving
        price = GaugeMetricFamily("freeride_device_price", "Of one device for one hour.", labels=["use"])
        price.add_metric(["training"], self._prices.training_per_hour)
        price.add_metric(["side"], self._prices.side_per_hour)
        yield price


def _on_time(status: TaskStatus) -> float | None:
    return (
        status.holds(names.ConditionType.ON_TIME) if status.condition(names.ConditionType.ON_TIME) else None
    )


_OF_TASKS: dict[str, tuple[str, Callable[[TaskStatus], float | None]]] = {
    "progress_ratio": (
        "How much is done.",
        lambda status: status.progress_percent and status.progress_percent / 100,
    ),
    "time_left_seconds": ("Until it is complete.", lambda status: status.time_left_seconds),
    "deadline_timestamp_seconds": (
        "When it is to be complete.",
        lambda status: status.finish_by.timestamp() if status.finish_by else None,
    ),
    "on_time": ("1 while nothing known keeps it from meeting its deadline.", _on_time),
    "own_devices": (
        "Devices of its own that it holds.",
        lambda status: sum(each.own_device and bool(each.node) for each in status.placements),
    ),
}


class Progress(Collector):
    """Exports the progress of each unfinished side task from its status."""

    def __init__(self, tasks: Mapping[str, SideTask]) -> None:
        self._tasks = tasks

    def collect(self) -> Iterator[Metric]:
        tasks = {
            each.metadata.key: each.status for each in self._tasks.values() if not each.status.completion_time
        }
        for name, (text, of_task) in _OF_TASKS.items():
            family = GaugeMetricFamily(f"freeride_task_{name}", text, labels=["side_task"])
            for key, status in tasks.items():
                if (value := of_task(status)) is not None:
                    family.add_metric([key], value)
            yield family
        text = "Time at work in bubbles (free), and with devices of its own (paid)."
        seconds = CounterMetricFamily("freeride_task_device_seconds", text, labels=["side_task", "kind"])
        for key, status in tasks.items():
            seconds.add_metric([key, "free"], status.free_seconds)
            seconds.add_metric([key, "paid"], status.paid_seconds)
        yield seconds
