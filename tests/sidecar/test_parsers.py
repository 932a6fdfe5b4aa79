"""Everything that the sidecar parses takes arbitrary bytes. The socket's turn is in test_distrust."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from freeride import pages, wire
from freeride_api.states import EvictionReason
from freeride_sidecar.host import mps, processes
from freeride_sidecar.ipc.signal_page import SignalPage
from freeride_sidecar.model import Eviction
from freeride_sidecar.recovery.ledger import Entry, Ledger, TrainerMemory
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.grants import Claim
from tests.sidecar.strategies import JSON, WORDS

seeded = settings(derandomize=True, deadline=None)


@seeded
@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
@example(b"[" * 4096)
@example(b"{}" + b" " * 4095)
def test_a_packet_is_an_object_within_the_limit_or_a_wire_error(packet):
    with contextlib.suppress(wire.WireError):
        assert isinstance(wire.decode(packet), dict)
        assert len(packet) <= wire.MAX_MESSAGE_BYTES


SLOTS = st.tuples(st.integers(0, 4), st.binary(min_size=pages.MARKER.size, max_size=pages.MARKER.size))


@seeded
@given(st.lists(st.tuples(SLOTS, st.none() | WORDS, st.booleans()), max_size=40))
def test_any_signal_page_gives_markers_in_order_that_the_arbiter_can_take(writes):
    descriptor = pages.create("test", pages.SIGNAL_BYTES)
    reader, writer = SignalPage(descriptor), pages.Page(descriptor, pages.SIGNAL_BYTES)
    os.close(descriptor)
    arbiter, times = Arbiter(Tuning(), 0.01), []
    arbiter.join(0, 0)
    for sequence, ((event, slot), reached, plausible) in enumerate(writes, 1):
        # Left wholly to chance, no slot would get past the first check.
        header = sequence.to_bytes(4, sys.byteorder) + bytes([event]) if plausible else b""
        offset, now_ns = pages.RING_OFFSET + sequence * pages.MARKER.size, sequence * 10**7
        writer.bytes[offset : offset + len(slot)] = header + slot[len(header) :]
        writer.words[pages.REACHED] = sequence if reached is None else reached
        for marker in reader.read(now_ns) or ():
            assert marker.at_ns <= now_ns and marker.kind.isprintable()
            times.append(marker.at_ns)
            arbiter.mark(0, marker)
            arbiter.decide(now_ns, [Claim("a")])
            reader.advise(marker.iteration + 1, [arbiter.harvests(marker.iteration + 1)], arbiter.deferrals())
    assert times == sorted(times)


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    return Ledger(folder), folder / "tasks" / "any.json"


ADDRESSES = st.builds(str.__add__, st.sampled_from(["tree:", "tree:0:", "cgroup:", "cgroup:/"]), st.text())
EVICTIONS = st.fixed_dictionaries({"reason": JSON, "message": JSON})
RECORDS = st.fixed_dictionaries(
    {"owner": st.just("a") | JSON, "address": ADDRESSES | JSON, "eviction": st.none() | EVICTIONS | JSON},
    optional={"trainer_pids": st.lists(JSON) | JSON},
)


@seeded
@given(st.binary() | (RECORDS | JSON).map(lambda value: json.dumps(value).encode()))
@example(b"[" * 100_000)
@example(b'{"owner": "a", "address": "tree:0:1", "eviction": null}')
@example(b'{"owner": "a", "address": "cgroup:", "eviction": null}')
def test_a_damaged_ledger_file_is_passed_over_or_names_a_well_formed_group(state, content):
    ledger, path = state
    path.write_bytes(content)
    for entry in ledger.entries():
        assert entry.trainer_has_ended in (True, False)
        assert ledger.read(entry.owner) is None
        if group := entry.group():
            assert group.address.startswith(("cgroup:/", "tree:")) and not group.address.startswith("tree:0")


KEPT = st.fixed_dictionaries({"trainer_peak_bytes": JSON, "other_bytes": JSON, "trainer_pids": JSON})


@seeded
@given(st.binary() | (KEPT | JSON).map(lambda value: json.dumps(value).encode()))
def test_a_damaged_record_of_a_devices_memory_never_adds_to_the_offer(state, content):
    ledger, path = state
    ledger.write_memory("gpu", TrainerMemory())
    next(path.parents[1].glob("device-*")).write_bytes(content)
    kept = ledger.read_memory("gpu")
    assert kept.trainer_peak_bytes >= 0 and kept.other_bytes >= 0


@pytest.mark.parametrize(
    ("eviction", "reason"),
    [("OfferShrank", EvictionReason.OFFER_SHRANK), ("OfALaterRelease", EvictionReason.SIDECAR_LOST)],
)
def test_the_ledger_of_another_release_opens(state, eviction, reason):
    ledger, path = state
    record = {"format": 1, "owner": "a", "address": "cgroup:/a"}
    path.write_text(json.dumps({**record, "eviction": {"reason": eviction, "message": "why"}}))
    assert ledger.entries() == [Entry("a", "cgroup:/a", Eviction(reason, "why"))]


@pytest.fixture
def mps_says(tmp_path, monkeypatch):
    (tmp_path / mps.PROGRAM).write_text(f"#!/bin/sh\nexec /bin/cat {tmp_path}/reply\n")
    (tmp_path / mps.PROGRAM).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return (tmp_path / "reply").write_bytes


def test_any_reply_of_mps_gives_only_pids_that_it_lists(tmp_path, mps_says):
    @settings(seeded, max_examples=40)
    @given(st.binary(max_size=20) | st.text("012²٣ \n-", max_size=6).map(str.encode))
    @example(b"9" * 5000)
    def check(reply):
        mps_says(reply)
        for client in mps.MpsControl(tmp_path).clients():
            assert str(client).encode() in reply

    check()
    mps_says(b"Server 4242 not found\n")
    assert mps.MpsControl(tmp_path).clients() == {}
    mps_says(b"41\n42\n")
    assert mps.MpsControl(tmp_path).clients().keys() == {41, 42}


def test_a_process_is_described_whatever_it_calls_itself():
    rename = "open('/proc/self/comm', 'wb').write(b') Z 1 \\xff\\n('); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", rename], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        found = processes.describe(child.pid)
        child.kill()
    assert found.parent == os.getpid()


def test_a_fork_whose_private_memory_the_kernel_withholds_counts_in_full(monkeypatch):
    program = "import os; held = b'x' * (64 << 20); print(os.fork() or '', flush=True); os.read(0, 1)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        fork, read = int(parent.stdout.readline() + parent.stdout.readline()), processes._read
        assert 0 < processes.own_memory_bytes(fork) < 32 << 20
        monkeypatch.setattr(processes, "_read", lambda *at: b"" if "smaps_rollup" in at else read(*at))
        assert processes.own_memory_bytes(fork) > 64 << 20
