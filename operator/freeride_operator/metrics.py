"""The operator's Prometheus metrics."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.savings import Prices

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
