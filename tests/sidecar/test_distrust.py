"""Whatever a client sends or writes, it is refused or ignored, and the sidecar lives on."""

import gc
import mmap
import os
import random
import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freeride import pages, wire
from freeride_api.states import DeviceState
from freeride_sidecar.daemon import Sidecar
from freeride_sidecar.model import Assignment, Task, Trainer
from tests.sidecar.rig import UnpinnedCpu
from tests.sidecar.strategies import JSON
from tests.waiting import until


class Host:
    """A sidecar that takes this process for whichever owner the test chooses."""

    def __init__(self, folder):
        self.owner, self.path = "trainer", str(folder / "s")
        backend = UnpinnedCpu([min(os.sched_getaffinity(0))])
        self.sidecar = Sidecar(backend, folder / "s", lambda pid: self.owner, folder)
        device = backend.devices()[0].id
        self.assignment = Assignment(
            (Trainer("trainer", "job", (device,)),), (Task("task", "task", device, 1),)
        )

    def connect(self):
        link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        link.connect(self.path)
        return link


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("host"))
    with host.sidecar:
        host.sidecar.assign(host.assignment)
        yield host


def signal_page():
    return pages.create("test", pages.SIGNAL_BYTES)


@pytest.mark.parametrize(
    ("owner", "role", "details", "reason"),
    [
        ("stranger", wire.TRAINER, {}, "no trainer or side task"),
        ("task", wire.TRAINER, {}, "no trainer"),
        ("task", wire.EXCLUSIVE, {"timeout_seconds": 1}, "no trainer"),
        ("trainer", wire.STEP_GATE, {"owner": "task"}, "no side task"),
        ("trainer", wire.TRAINER, {"version": 2}, "upgrade"),
        ("trainer", wire.TRAINER, {"stages": "0"}, "stage numbers"),
        ("trainer", wire.TRAINER, {"padding": "x" * 5000}, "at most 4096 bytes"),
    ],
)
def test_a_caller_gets_only_what_its_owner_may_have(host, owner, role, details, reason):
    host.owner = owner
    with pytest.raises(wire.WireError, match=reason):
        wire.greet(host.path, role, details, [signal_page()], timeout=60)


def test_a_signal_page_that_could_shrink_is_refused(host):
    host.owner, page = "trainer", os.memfd_create("unsealed")
    os.ftruncate(page, pages.SIGNAL_BYTES)
    with pytest.raises(wire.WireError, match="sealed memfd"):
        wire.greet(host.path, wire.TRAINER, {}, [page], timeout=60)


def test_a_side_task_cannot_write_or_resize_its_grant_page(host):
    host.owner = "task"
    link, (grant, report) = wire.greet(host.path, wire.STEP_GATE, {}, timeout=60)
    with link:
        for attempt in (
            lambda: mmap.mmap(grant, 4096),
            lambda: os.write(grant, b"x"),
            lambda: os.ftruncate(report, 0),
        ):
            with pytest.raises(PermissionError):
                attempt()
        os.pwrite(report, b"\xff" * 4096, 0)
        assert host.sidecar.snapshot()[0].tasks[0].state == "STOPPED"


def test_a_scribbled_signal_page_does_no_harm(host):
    host.owner, descriptor, draw = "trainer", signal_page(), random.Random(1)
    page = pages.Page(descriptor, pages.SIGNAL_BYTES)
    with wire.greet(host.path, wire.TRAINER, {}, [descriptor], timeout=60)[0] as link:
        for sequence in range(1, 600):
            fields = (draw.randrange(5), True, draw.randrange(3), *map(draw.getrandbits, (32, 64, 64)))
            offset = pages.RING_OFFSET + sequence * pages.MARKER.size
            pages.MARKER.pack_into(page.bytes, offset, sequence, *fields, draw.randbytes(16))
            page.words[pages.REACHED] = sequence if sequence % 50 else draw.getrandbits(64)
            link.send(wire.DOORBELL)
            host.sidecar.snapshot()
        assert host.sidecar.snapshot()[0].iterations > 0
    until(lambda: host.sidecar.snapshot()[0].state is DeviceState.NO_SIGNALS)


FIELDS = st.sampled_from(["stages", "gpu", "local_rank", "problem", "timeout_seconds"])
HELLOS = st.builds(
    lambda role, more: wire.encode({"version": 1, "role": role, **more}),
    st.sampled_from([wire.TRAINER, wire.EXCLUSIVE]) | JSON,
    st.dictionaries(FIELDS, JSON),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(packet=st.binary(min_size=1) | HELLOS | st.just(b"[" * 4000))
def test_any_first_message_gets_an_answer(host, packet):
    host.owner, page = "trainer", signal_page()
    with host.connect() as link:
        socket.send_fds(link, [packet], [page])
        assert wire.decode(link.recv(4096))["ok"] in (True, False)
    os.close(page)
    assert host.sidecar.snapshot()


def test_the_pages_of_a_task_that_has_left_are_unmapped_without_the_garbage_collector(tmp_path):
    def mapped():
        return Path("/proc/self/maps").read_text().count("memfd:freeride")

    host = Host(tmp_path)
    gc.collect()
    gc.disable()
    try:
        with host.sidecar:
            before = mapped()
            host.sidecar.assign(host.assignment)
            assert mapped() > before
            host.sidecar.assign(Assignment(host.assignment.trainers, ()))
            until(lambda: mapped() <= before)
    finally:
        gc.enable()
