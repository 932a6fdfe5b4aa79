"""The sidecar's socket: connections, their limits, and who is on the other end."""

import array
import contextlib
import os
import select
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from freeride import wire

MAX_CONNECTIONS = 768
CONNECTIONS_KEPT_FOR_TRAINERS = 256
MAX_CONNECTIONS_PER_OWNER = 128
MAX_PACKETS_PER_SECOND = 20_000  # doorbells, from one training process
MAX_MESSAGES_PER_SECOND = 2_000  # from all of any other owner's processes
MAX_CONNECTIONS_PER_SECOND = 300  # from one owner: each costs a look into /proc
_CONNECTIONS_A_TURN = 8
_HELLO_PATIENCE_NS = 5_000_000_000
_SECOND_NS = 1_000_000_000
_STRANGER = ""


@dataclass
class _Meter:
    """Counts one kind of event in each second."""

    what: str
    limit: int  # in a second
    count: int = 0
    since_ns: int = 0

    def admits(self, now_ns: int) -> bool:
        if now_ns - self.since_ns > _SECOND_NS:
            self.count, self.since_ns = 0, now_ns
        self.count += 1
        return self.count <= self.limit


@dataclass(eq=False)
class Connection:
    """One client of the socket."""

    socket: socket.socket
    pid: int
    owner: str
    opened_ns: int
    greeted: bool = False
    on_close: list[Callable[[int], None]] = field(default_factory=list)
    doorbells: _Meter | None = None  # only a trainer has any to send

    def answer(
        self, error: str | None = None, descriptors: Sequence[int] = (), details: Mapping[str, object] = {}
    ) -> None:
        reply = {
            "version": wire.VERSION,
            "ok": error is None,
            **(details if error is None else {"error": error}),
        }
        with contextlib.suppress(OSError):  # it has gone, which the next poll will show
            socket.send_fds(self.socket, [wire.encode(reply)], descriptors, socket.MSG_NOSIGNAL)


Greeter = Callable[[Connection, dict[str, Any], Sequence[int], int], None]


class Server:
    """Accepts clients, hands on their first message, and holds them to the limits. It never blocks."""

    def __init__(
        self,
        path: Path,
        identify: Callable[[int], str | None],
        greet: Greeter,
        trains: Callable[[str], bool] = lambda _: True,
        on_flood: Callable[[str, str, int], None] = lambda *_: None,
    ) -> None:
        """`greet` takes each client's first message and descriptors, and answers it or raises WireError.

        `trains` says whether an owner is a trainer. `on_flood` takes an owner, what it did, and the time.
        """
        self.connections: dict[int, Connection] = {}
        self._identify, self._greet, self._trains, self._on_flood = identify, greet, trains, on_flood
        self._meters: dict[tuple[str, str], _Meter] = {}
        self._path = path
        self._tidied_ns = 0
        self._epoll = select.epoll()
        self._listener = self._listen()

    def fileno(self) -> int:
        return self._epoll.fileno()

    def serve(self, now_ns: int) -> None:
        """Take one packet each from a few clients, by turns, so that none keeps the markers waiting."""
        for descriptor, _ in self._epoll.poll(0, _CONNECTIONS_A_TURN):
            if descriptor == self._listener.fileno():
                self._accept(now_ns)
            elif client := self.connections.get(descriptor):
                try:
                    self._receive(client, now_ns)
                except BlockingIOError:
                    continue
                except (OSError, wire.WireError) as error:
                    client.answer(str(error))
                    self.drop(client, now_ns)

    def drop_silent(self, now_ns: int) -> None:
        """Once a second. It also forgets old counts, and makes the socket anew if that was deleted."""
        if now_ns - self._tidied_ns < _SECOND_NS:
            return
        self._tidied_ns = now_ns
        for client in list(self.connections.values()):
            if not client.greeted and now_ns - client.opened_ns > _HELLO_PATIENCE_NS:
                self.drop(client, now_ns)
        self._meters = {o: each for o, each in self._meters.items() if now_ns - each.since_ns <= _SECOND_NS}
        with contextlib.suppress(OSError):  # it is tried again in a second
            if not self._path.exists():
                deleted, self._listener = self._listener, self._listen()
                self._epoll.unregister(deleted)
                deleted.close()

    def drop(self, client: Connection, now_ns: int) -> None:
        del self.connections[client.socket.fileno()]
        self._epoll.unregister(client.socket)
        client.socket.close()
        # They refer to the client, and the cycle would keep its pages mapped until a full collection.
        callbacks, client.on_close = client.on_close, []
        for callback in callbacks:
            callback(now_ns)

    def close(self) -> None:
        """Hang up on everybody, without taking it for their leaving."""
        for client in self.connections.values():
            client.socket.close()
        self._listener.close()
        self._epoll.close()

    def _listen(self) -> socket.socket:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        listener.bind(str(self._path))
        self._path.chmod(0o666)  # pods run as any user; the kernel tells us who calls
        listener.listen(128)
        self._epoll.register(listener, select.EPOLLIN)
        return listener

    def _accept(self, now_ns: int) -> None:
        try:
            accepted, _ = self._listener.accept()
        except OSError:
            return
        accepted.setblocking(False)
        pid, _, _ = struct.unpack("3i", accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        # A stranger is refused once it has spoken: hanging up now would hide the reason from it.
        owner = (self._identify(pid) if pid > 0 else None) or _STRANGER
        trains = self._trains(owner)
        client = Connection(accepted, pid, owner, now_ns)
        try:
            self._count(owner, self._meter(owner, "connections", MAX_CONNECTIONS_PER_SECOND), now_ns)
            self._check_room(
                owner, MAX_CONNECTIONS if trains else MAX_CONNECTIONS - CONNECTIONS_KEPT_FOR_TRAINERS
            )
        except wire.WireError as error:
            client.answer(str(error))
            accepted.close()
            return
        client.doorbells = _Meter("messages", MAX_PACKETS_PER_SECOND) if trains else None
        self.connections[accepted.fileno()] = client
        self._epoll.register(accepted, select.EPOLLIN)

    def _check_room(self, owner: str, most: int) -> None:
        if len(self.connections) >= most:
            raise wire.WireError(f"too many connections: the node has {len(self.connections)}")
        if sum(client.owner == owner for client in self.connections.values()) >= MAX_CONNECTIONS_PER_OWNER:
            raise wire.WireError(f"too many connections: the limit is {MAX_CONNECTIONS_PER_OWNER} a pod")

    def _receive(self, client: Connection, now_ns: int) -> None:
        descriptors = array.array("i")
        room = 0 if client.greeted else socket.CMSG_LEN(descriptors.itemsize)
        packet, extras, _, _ = client.socket.recvmsg(
            wire.MAX_MESSAGE_BYTES + 1, room, socket.MSG_CMSG_CLOEXEC
        )
        for level, kind, data in extras:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                descriptors.frombytes(data)
        try:
            if not packet:
                self.drop(client, now_ns)
            elif client.greeted:  # a doorbell, which has done its work by waking us
                meter = client.doorbells or self._meter(client.owner, "messages", MAX_MESSAGES_PER_SECOND)
                self._count(client.owner, meter, now_ns)
            elif client.owner == _STRANGER:
                raise wire.WireError("this process belongs to no trainer or side task of this node")
            else:
                client.greeted = True
                self._greet(client, wire.decode(packet), descriptors, now_ns)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _meter(self, owner: str, what: str, limit: int) -> _Meter:
        return self._meters.setdefault((owner, what), _Meter(what, limit))

    def _count(self, owner: str, meter: _Meter, now_ns: int) -> None:
        if not meter.admits(now_ns):
            flood = f"more than {meter.limit} {meter.what} a second"
            self._on_flood(owner, flood, now_ns)
            raise wire.WireError(flood)
