"""What a task is charged when the trainer wakes before its work has stopped."""

import os
from dataclasses import replace

import pytest

from freeride.pages import GrantWord, Page, ReportWord
from freeride_api.states import Gate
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


def connect_gate(task, pid):
    """Returns its grant page and its report page."""
    descriptors = task.gates.connect(pid, Gate.LAUNCH, pid)
    pages = Page(descriptors[0], writable=False), Page(descriptors[1])
    for descriptor in descriptors:
        os.close(descriptor)
    task.choose_gate()
    return pages


@pytest.mark.parametrize(
    ("queued_ms", "expected_ms"),
    [([1], 1), ([1, 2], 3), ([1, 86_400_000], 4), ([0], 4)],
    ids=["one process", "two", "a guess", "an older gate"],
)
def test_beside_a_shared_trainer_the_gates_queues_bound_the_charge(queued_ms, expected_ms):
    arbiter, lateness, task = Arbiter(Tuning(), 0.01), Lateness(Tuning()), Suspension("side", True, False)
    arbiter.shared, arbiter.woke_ns = True, 100 * MS
    reports = [connect_gate(task, pid)[1] for pid in range(len(queued_ms))]
    for report, its_ms in zip(reports, queued_ms, strict=True):
        report.words[ReportWord.QUEUED_NS], report.words[ReportWord.ENDED_NS] = its_ms * MS, 108 * MS
    lateness.on_grant(task, Grant("side", 0, 120 * MS, MS // 2, open_ended=True))
    lateness.settle(arbiter, 110 * MS, polled=True)
    assert arbiter.accounts.late_ns == expected_ms * MS


def test_a_renewal_can_lower_the_work_in_flight():
    task, grant = Suspension("side", True, False), Grant("side", 0, 24 * MS, 2 * MS, open_ended=True)
    page, _ = connect_gate(task, 1)
    task.resume(grant, 0, 24 * MS)
    task.renew(replace(grant, in_flight_ns=MS))
    assert page.words[GrantWord.IN_FLIGHT_NS] == MS
