"""The sidecar's socket: one JSON object a packet, with pages passed as descriptors.

A client opens with `{"version": 1, "role": ...}`. The sidecar answers `{"ok": true}`, or
`{"ok": false, "error": ...}` and hangs up. Both sides ignore fields that they do not know.
"""

import contextlib
import json
import os
import socket
import struct
import time
from collections.abc import Mapping, Sequence
from typing import Any

VERSION = 1
MAX_MESSAGE_BYTES = 4096
SOCKET_VARIABLE = "FREERIDE_SOCKET"
DEFAULT_SOCKET = "/var/run/freeride/freeride.sock"

TRAINER = "trainer"  # sends its signal page
OBSERVER = "observer"  # likewise, for each GPU of a training process: its markers say when that is idle
EXCLUSIVE = "exclusive"  # answered once the device holds no side task; lasts until it hangs up
STEP_GATE = "step-gate"  # receives a grant page and a report page
LAUNCH_GATE = "launch-gate"  # likewise
MEMORY = "memory"  # a launch gate's second connection: receives the orders page and the accounts page
# An observer's question about a "gpu". With "bytes" (0 if unknown), "failed_ns" and "tries", an allocation
# has failed, and the answer's "next" is one of the three below. Without, "free" is what would be free alone.
RECALL = "recall"
RETRY, WAIT, GIVE_UP = "retry", "wait", "give-up"  # after each the observer tries again; a wait is no try
WARDEN_SUFFIX = ".warden"  # of the socket that takes recalls while the sidecar does not answer

# Sent by a trainer after each marker that the host writes, so that the sidecar need not poll.
DOORBELL = b"\0"


class WireError(Exception):
    """The other side refused, or sent something that is not a message."""


def encode(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message).encode()


def decode(packet: bytes) -> dict[str, Any]:
    if len(packet) > MAX_MESSAGE_BYTES:
        raise WireError(f"a message may have at most {MAX_MESSAGE_BYTES} bytes")
    try:
        message = json.loads(packet)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise WireError("a message must be a JSON object")
    return message


def trainer_socket_path() -> str | None:
    """Where a trainer looks for its sidecar, or None where nothing suggests that there is one."""
    mounted = os.path.isdir(os.path.dirname(DEFAULT_SOCKET))
    return os.environ.get(SOCKET_VARIABLE) or (DEFAULT_SOCKET if mounted else None)


def greet(
    path: str, role: str, details: Mapping[str, Any], pages: Sequence[int] = (), timeout: float = 5.0
) -> tuple[socket.socket, list[int]]:
    """Connect, and return the connection with the pages received. Raises OSError or WireError."""
    connection, received = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), list[int]()
    give_up_at = time.monotonic() + timeout
    try:
        # Only a blocking socket waits its turn while somebody else fills the listener's backlog.
        patience = struct.pack("ll", *divmod(max(int(timeout * 1e6), 1), 1_000_000))
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, patience)
        connection.connect(path)
        connection.settimeout(max(give_up_at - time.monotonic(), 0.001))
        # A caller that is past a limit is hung up on unheard, and the reason is left for it to read.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            hello = encode({"version": VERSION, "role": role, **details})
            socket.send_fds(connection, [hello], pages, socket.MSG_NOSIGNAL)
        try:
            packet, received, _, _ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 2)
        except ConnectionResetError:
            packet = connection.recv(MAX_MESSAGE_BYTES)
        reply = decode(packet) if packet else {"error": "the sidecar hung up"}
        if reply.get("ok") is not True:
            raise WireError(str(reply.get("error")))
        connection.settimeout(None)
    except BaseException:
        connection.close()
        for descriptor in received:
            os.close(descriptor)
        raise
    return connection, received


def hang_up(connection: socket.socket) -> None:
    """Closing is not enough: a data loader's workers may have been forked with the connection."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
