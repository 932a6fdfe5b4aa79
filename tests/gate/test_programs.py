"""What the launch gate does for programs that copy much, vary their shapes or time their work."""

import json
import re
import statistics
from pathlib import Path

import pytest

from freeride.pages import ReportWord
from tests.gate.keeper import MS
from tests.waiting import until


def test_a_copy_longer_than_any_bubble_goes_in_pieces_and_arrives_whole(rig):
    process = rig.start(
        "data = os.urandom(1021) * 100_000; copied = ctypes.create_string_buffer(len(data))\n"
        "assert cuda.cuMemcpyDtoH_v2(copied, data, c_size_t(len(data))) == 0 and copied.raw == data"
    )
    rig.bubbles_until_the_end(process, 50)
    lengths_ns = [each.end_ns - each.start_ns for each in rig.work()]
    assert max(lengths_ns) < 20 * MS
    assert round(sum(lengths_ns) / MS) == 102


@pytest.mark.parametrize("megabytes", [15, 34])
def test_a_slow_copy_goes_in_smaller_pieces_once_it_has_been_timed(rig, megabytes):
    rig.keeper.grant(60_000)
    assert rig.start(f"for _ in range(6): copy({megabytes} * 10**6); cuda.cuCtxSynchronize()").wait() == 0
    lengths_ns = [each.end_ns - each.start_ns for each in rig.work()]
    assert max(lengths_ns[-8:]) < 5 * MS < lengths_ns[0]
    assert round(sum(lengths_ns) / MS) == 6 * megabytes


@pytest.mark.parametrize("work", ["cuda.cuGraphLaunch(graph, None)", "launch(1000)"])
def test_short_steps_with_a_synchronisation_go_on_to_the_end_of_a_bubble(rig, work):
    rig.start(
        "graph = Graph([40] * 100).instantiate()\n"
        f"while True: {work}; cuda.cuMemcpyDtoH_v2(None, None, c_size_t(8000))"
    )
    rig.keeper.await_waiting()
    left_ns = [rig.bubble(25) - rig.work()[-1].end_ns for _ in range(21)]
    assert -0.1 * MS < statistics.median(left_ns[6:]) < 1.5 * MS


def test_shapes_that_never_repeat_are_seldom_timed_if_their_kernel_is_always_brief(rig):
    rig.keeper.grant(60_000)
    process = rig.start(
        "import random; draw = random.Random(0).randrange\n"
        "for _ in range(4000): launch(draw(2, 40) // 2 + 1, kernel=draw(100, 110))\n"
        "assert driver_variable('timings').value < 1600, driver_variable('timings')"
    )
    assert process.wait() == 0


def test_a_kernel_is_loaded_before_it_takes_a_grant(rig):
    process = rig.start("for kernel in range(1000, 1005): launch(100, kernel=kernel)")
    deadlines_ns = rig.bubbles_until_the_end(process, 50)
    late_ns = [
        work.submitted_ns - deadline_ns for work, deadline_ns in zip(rig.work(), deadlines_ns, strict=False)
    ]
    assert len(late_ns) == 5
    assert statistics.median(late_ns) < 0


def test_a_mapped_file_is_read_before_its_copy_takes_a_grant(rig):
    weights = rig.folder / "weights"
    weights.write_bytes(bytes(8 << 20))
    process = rig.start(
        f"import mmap; file = open({str(weights)!r}, 'r+b'); mapped = mmap.mmap(file.fileno(), 0)\n"
        "cuda.cuMemcpyHtoDAsync_v2(None, byref(ctypes.c_char.from_buffer(mapped)), c_size_t(8 << 20), None)"
    )
    rig.keeper.await_waiting()
    mapping = Path(f"/proc/{process.pid}/smaps").read_text().partition(str(weights))[2]
    assert re.search(r"Rss: +(\d+)", mapping)[1] == "8192"


def test_an_autotuner_times_no_pause(rig):
    """Each candidate is new, and is two kernels with some work of the host's between them."""
    found = rig.folder / "found"
    process = rig.start(
        "def candidate(n): launch(300, kernel=100 + n); time.sleep(0.002); launch(300, kernel=200 + n)\n"
        "spans = []\n"
        "def timed(n):\n"
        "    began = time.monotonic_ns(); candidate(n); spans.append((began, time.monotonic_ns()))\n"
        "for n in range(80): timed_ms(lambda: timed(n))\n"
        f"print(list(map(list, spans)), file=open({str(found)!r}, 'w'))"
    )
    deadlines_ns = rig.bubbles_until_the_end(process, 25)
    spans = json.loads(found.read_text())
    broken = [each for each in deadlines_ns if any(began < each < ended for began, ended in spans)]
    # Not none, because the system may hold a thread up for longer than the gate has allowed for.
    assert len(broken) < len(deadlines_ns) / 3


def test_what_a_delay_kernel_waits_for_is_never_held(rig):
    rig.keeper.grant(60_000, in_flight_ms=1.5)
    process = rig.start("for _ in range(5): launch(1, kernel=4); timed_ms(lambda: launch(4000))")
    assert process.wait() == 0
    delays, kernels = rig.work()[::2], rig.work()[1::2]
    early_ns = [delay.end_ns - kernel.submitted_ns for delay, kernel in zip(delays, kernels, strict=True)]
    assert statistics.median(early_ns) > 50 * MS


def test_a_kernel_of_one_thread_that_ends_is_no_leave_to_work_without_a_grant(rig):
    rig.start("while True: launch(1); timed_ms(lambda: [launch(2000) for _ in range(20)])")
    rig.keeper.await_waiting()
    until(lambda: rig.bubble(30) and len(rig.work()) > 60)
    late_ns = [-rig.bubble(30) + rig.work()[-1].end_ns for _ in range(7)]
    assert statistics.median(late_ns) <= 0


def test_events_that_keep_no_time_need_no_grant(rig):
    assert rig.start("cuda.cuEventRecord(new_event(flags=2), None)").wait() == 0


def test_a_program_that_times_every_step_soon_starts_steps_that_will_span_bubbles(rig):
    rig.keeper.grant(60_000)
    rig.start("while True: timed_ms(lambda: [launch(1000) for _ in range(10)])")
    until(lambda: len(rig.work()) > 500)
    needs_ns = []
    for _ in range(10):
        rig.bubble(40)
        needs_ns.append(rig.keeper.report(ReportWord.NEED_NS))
    assert statistics.median(needs_ns) < 2 * MS
