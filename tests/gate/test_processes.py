"""A side task's several processes, under one grant."""

import os
import signal
import statistics
import time
from pathlib import Path

from freeride.pages import ReportWord
from freeride_api.states import Gate
from tests.gate.keeper import MS
from tests.waiting import until


def test_a_process_that_is_stopped_as_it_greets_the_sidecar_keeps_that_connection(rig, monkeypatch):
    connect, greeted = rig.keeper.gates.connect, []

    def stop_and_connect(link, gate, pid):
        if not greeted:
            for number, state in [(0, "S"), (signal.SIGSTOP, "T"), (signal.SIGCONT, "S")]:
                os.kill(pid, number)
                until(lambda state=state: f"State:\t{state}" in Path(f"/proc/{pid}/status").read_text())
        greeted.append(pid)
        return connect(link, gate, pid)

    monkeypatch.setattr(rig.keeper.gates, "connect", stop_and_connect)
    rig.keeper.grant(60_000)
    process = rig.start("launch(1)")
    assert (process.wait(), greeted) == (0, [process.pid])


def test_processes_share_one_limit_in_flight(rig):
    """The stand-in gives each a GPU of its own. On one GPU, their work would queue."""
    for _ in range(3):
        rig.start("while True: launch(1000)")
    until(lambda: len(rig.keeper.gates.pids(Gate.LAUNCH)) == 3)
    rig.keeper.grant(60_000, in_flight_ms=9)
    until(lambda: len(rig.work()) > 600)
    rig.keeper.revoke()
    queued_ns = [each.end_ns - each.submitted_ns for each in rig.work()[300:]]
    assert statistics.median(queued_ns) <= 4.5 * MS


def test_a_long_kernel_waits_while_its_siblings_work_leaves_it_no_room(rig):
    for _ in range(2):
        rig.start("while True: launch(100_000)")
    until(lambda: len(rig.keeper.gates.pids(Gate.LAUNCH)) == 2)
    rig.keeper.grant(60_000)
    until(lambda: len(rig.work()) >= 10)
    rig.keeper.revoke()
    until(lambda: rig.keeper.is_waiting() and rig.keeper.report(ReportWord.NEED_NS) > 90 * MS)
    before, deadline_ns = len(rig.work()), rig.keeper.grant(170)
    until(lambda: time.monotonic_ns() > deadline_ns)
    assert len(rig.work()) - before <= 1
