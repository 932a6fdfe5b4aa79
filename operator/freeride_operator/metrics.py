"""The operator's Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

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
