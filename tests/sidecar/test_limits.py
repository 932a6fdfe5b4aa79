"""The socket's limits, on a real server whose clock and turns are the test's."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from freeride import wire
from freeride_sidecar.ipc import server as limits
from freeride_sidecar.ipc.server import Server
from tests.waiting import until

SECOND_NS = 1_000_000_000


class Door:
    def __init__(self, path, stack):
        self.path, self.owner, self.now_ns, self.floods = str(path), None, 10 * SECOND_NS, []
        self._stack = stack
        self.server = Server(
            path,
            lambda pid: self.owner,
            lambda link, *_: link.answer(),
            lambda owner: owner == "trainer",
            lambda owner, *_: self.floods.append(owner),
        )
        stack.callback(self.server.close)

    def serve(self):
        self.server.serve(self.now_ns)

    def connect(self, owner):
        self.owner = owner
        link = self._stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        link.connect(self.path)
        self.serve()
        return link

    def greet(self, owner):
        self.owner = owner
        with ThreadPoolExecutor() as pool:
            greeting = pool.submit(wire.greet, self.path, "any", {}, timeout=60)
            until(lambda: any(self.serve() for _ in range(50)) or greeting.done())
        return self._stack.enter_context(greeting.result()[0])


@pytest.fixture
def door(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Door(tmp_path_factory.mktemp("door") / "s", stack)


def refusal(link):
    """What is already waiting to be read."""
    return wire.decode(link.recv(4096, socket.MSG_DONTWAIT))["error"]


def test_a_pods_connections_past_the_limit_are_refused_at_once_with_the_reason(door):
    for _ in range(limits.MAX_CONNECTIONS_PER_OWNER):
        door.connect("side")
    assert "128 a pod" in refusal(door.connect("side"))
    with pytest.raises(wire.WireError, match="128 a pod"):
        door.greet("side")
    door.greet("another")


def test_side_tasks_and_strangers_cannot_take_the_connections_that_are_kept_for_trainers(door, monkeypatch):
    monkeypatch.setattr(
        limits, "MAX_CONNECTIONS", limits.CONNECTIONS_KEPT_FOR_TRAINERS + 20
    )  # this process has both ends
    for number in range(20):
        door.connect(f"side-{number}" if number % 2 else None)
    assert "too many connections" in refusal(door.connect("side"))
    door.greet("trainer")


def test_a_connection_that_says_nothing_is_dropped(door):
    silent, _ = door.connect("side"), door.greet("side")
    door.server.drop_silent(door.now_ns + 6 * SECOND_NS)
    assert (silent.recv(1), len(door.server.connections)) == (b"", 1)


@pytest.mark.parametrize(
    ("owner", "allowed"),
    [("trainer", limits.MAX_PACKETS_PER_SECOND), ("side", limits.MAX_MESSAGES_PER_SECOND)],
)
def test_the_first_message_past_the_rate_is_refused(door, owner, allowed):
    link = door.greet(owner)
    for count in (allowed, allowed + 1):
        assert not door.floods
        door.now_ns += 2 * SECOND_NS
        for _ in range(count):
            link.send(wire.DOORBELL)
            door.serve()
    assert (f"more than {allowed}" in refusal(link), door.floods) == (True, [owner])


def test_the_first_connection_past_the_rate_is_refused(door):
    for _ in range(limits.MAX_CONNECTIONS_PER_SECOND):
        door.connect("side").close()
    assert "300 connections a second" in refusal(door.connect("side"))
    door.greet("trainer")


def test_one_turn_takes_a_few_messages_however_many_wait_and_everybody_gets_one(door):
    links = [door.connect(None) for _ in range(100)]
    for link in links:
        link.send(b"{}")
    door.serve()
    assert len(door.server.connections) >= 90
    for _ in range(12):
        door.serve()
    assert all("no trainer or side task" in refusal(link) for link in links)


def test_a_caller_waits_its_turn_behind_a_full_backlog(door):
    with contextlib.ExitStack() as stack, contextlib.suppress(BlockingIOError):
        while True:
            waiting = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
            stack.enter_context(waiting).connect(door.path)
    with pytest.raises(OSError):
        wire.greet(door.path, "any", {}, timeout=0.05)
    door.greet("trainer")
