"""Greets the sidecar in each role, claiming a device that it does not hold, and prints the answers."""

import json

from freeride import pages, wire

answers = {}
for role in (wire.TRAINER, wire.EXCLUSIVE, wire.STEP_GATE, wire.LAUNCH_GATE):
    sent = [pages.create("signals", pages.SIGNAL_BYTES)] if role == wire.TRAINER else []
    try:
        wire.greet(wire.DEFAULT_SOCKET, role, {"gpu": None, "local_rank": 0, "stages": [0]}, sent)
        answers[role] = "accepted"
    except (wire.WireError, BrokenPipeError, ConnectionResetError):
        answers[role] = "refused"
print(json.dumps(answers))
