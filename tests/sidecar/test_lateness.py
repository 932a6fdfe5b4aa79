"""What a task on the cpu back end is charged when the trainer wakes before the task is frozen."""

import pytest

from freeride_sidecar.harvest.lateness import Lateness
from freeride_sidecar.harvest.suspension import Suspension
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.grants import Grant

MS = 1_000_000


def charges_ms(cpu_totals_ms):
    """Each grant is revoked after 200 ms, 2 ms after the trainer woke, and then the CPU time is read."""
    arbiter, lateness, task = Arbiter(Tuning(), 0.01), Lateness(Tuning()), Suspension("side", False, False)
    for number, cpu_ms in enumerate(cpu_totals_ms, 1):
        began_ns, before_ns = number * 1000 * MS, arbiter.accounts.late_ns
        grant, ended_ns = Grant("side", began_ns, began_ns + 300 * MS, 0), began_ns + 200 * MS
        task.resume(grant, began_ns, 300 * MS)
        lateness.on_grant(task, grant)
        arbiter.woke_ns = ended_ns - 2 * MS
        task.suspend(ended_ns, arbiter.accounts)
        lateness.settle(arbiter, ended_ns, polled=False)
        task.count_work(arbiter.accounts, ended_ns, None if cpu_ms is None else cpu_ms * MS)
        yield (arbiter.accounts.late_ns - before_ns) / MS


@pytest.mark.parametrize(
    ("cpu_totals_ms", "expected_ms"),
    [
        ([200, 400, 600], [1, 1, 1]),
        ([1, 2, 3], [1, 0, 0]),
        ([1, 2, 200, 400], [1, 0, 0, 1]),
        ([200, 100, 300], [1, 1, 1]),
        ([1, None, None], [1, 0, 1]),
    ],
    ids=["computes", "sleeps", "wakes", "a process ends", "is not read"],
)
def test_a_task_is_charged_half_of_the_overlap_unless_it_is_known_to_sleep(cpu_totals_ms, expected_ms):
    assert list(charges_ms(cpu_totals_ms)) == expected_ms
