"""The sidecar's socket: connections, their limits, and who is on the other end."""

import array
import contextlib
import os
import select
import socket
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from freeride import wire

MAX_LINKS = 768
MAX_LINKS_PER_OWNER = 128
MAX_PACKETS_PER_SECOND = 20_000
_HELLO_PATIENCE_NS = 5_000_000_000
_SECOND_NS = 1_000_000_000
_STRANGER = ""


@dataclass(eq=False)
class Link:
    socket: socket.socket
    pid: int
    owner: str
    opened_ns: int
    greeted: bool = False
    on_close: list[Callable[[int], None]] = field(default_factory=list)
    packets: int = 0
    counted_since_ns: int = 0

    def answer(self, error: str | None = None, descriptors: Sequence[int] = ()) -> None:
        _answer(self.socket, error, descriptors)


def _answer(link: socket.socket, error: str | None, descriptors: Sequence[int] = ()) -> None:
    reply = {"version": wire.VERSION, "ok": error is None, **({} if error is None else {"error": error})}
    with contextlib.suppress(OSError):  # it has gone, which the next poll will show
        socket.send_fds(link, [wire.encode(reply)], descriptors, socket.MSG_NOSIGNAL)


Greeter = Callable[[Link, dict[str, Any], Sequence[int], int], None]


class Server:
    def __init__(self, path: Path, identify: Callable[[int], str | None], greet: Greeter) -> None:
        """`greet` takes each link's first message and descriptors, and answers it or raises WireError."""
        self.links: dict[int, Link] = {}
        self._identify, self._greet = identify, greet
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self._listener.bind(str(path))
        path.chmod(0o666)  # pods run as any user; the kernel tells us who calls
        self._listener.listen(128)
        self._epoll = select.epoll()
        self._epoll.register(self._listener, select.EPOLLIN)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def serve(self, now_ns: int) -> None:
        """Take one packet from each client that has any, so that none can keep the others waiting."""
        for descriptor, _ in self._epoll.poll(0):
            if descriptor == self._listener.fileno():
                self._accept(now_ns)
            elif link := self.links.get(descriptor):
                try:
                    self._receive(link, now_ns)
                except BlockingIOError:
                    continue
                except (OSError, wire.WireError) as error:
                    link.answer(str(error))
                    self.drop(link, now_ns)

    def drop_silent(self, now_ns: int) -> None:
        for link in list(self.links.values()):
            if not link.greeted and now_ns - link.opened_ns > _HELLO_PATIENCE_NS:
                self.drop(link, now_ns)

    def drop(self, link: Link, now_ns: int) -> None:
        del self.links[link.socket.fileno()]
        self._epoll.unregister(link.socket)
        link.socket.close()
        for callback in link.on_close:
            callback(now_ns)

    def close(self) -> None:
        """Hang up on everybody, without taking it for their leaving."""
        for link in self.links.values():
            link.socket.close()
        self._listener.close()
        self._epoll.close()

    def _accept(self, now_ns: int) -> None:
        try:
            accepted, _ = self._listener.accept()
        except OSError:
            return
        accepted.setblocking(False)
        pid, _, _ = struct.unpack("3i", accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        # A stranger is refused once it has spoken: hanging up now would hide the reason from it.
        owner = (self._identify(pid) if pid > 0 else None) or _STRANGER
        own_links = sum(link.owner == owner for link in self.links.values())
        if len(self.links) >= MAX_LINKS or own_links >= MAX_LINKS_PER_OWNER:
            _answer(
                accepted,
                f"too many connections: the limit is {MAX_LINKS_PER_OWNER} a pod, {MAX_LINKS} a node",
            )
            accepted.close()
            return
        self.links[accepted.fileno()] = Link(accepted, pid, owner, now_ns)
        self._epoll.register(accepted, select.EPOLLIN)

    def _receive(self, link: Link, now_ns: int) -> None:
        descriptors = array.array("i")
        room = 0 if link.greeted else socket.CMSG_LEN(descriptors.itemsize)
        packet, extras, _, _ = link.socket.recvmsg(wire.MAX_MESSAGE_BYTES + 1, room, socket.MSG_CMSG_CLOEXEC)
        for level, kind, data in extras:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                descriptors.frombytes(data)
        try:
            if not packet:
                self.drop(link, now_ns)
            elif link.greeted:
                self._count(link, now_ns)
            elif link.owner == _STRANGER:
                raise wire.WireError("this process belongs to no trainer or side task of this node")
            else:
                link.greeted = True
                self._greet(link, wire.decode(packet), descriptors, now_ns)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _count(self, link: Link, now_ns: int) -> None:
        """All that a greeted client sends is a doorbell, which has done its work by waking us."""
        if now_ns - link.counted_since_ns > _SECOND_NS:
            link.packets, link.counted_since_ns = 0, now_ns
        link.packets += 1
        if link.packets > MAX_PACKETS_PER_SECOND:
            raise wire.WireError(f"more than {MAX_PACKETS_PER_SECOND} messages a second")
