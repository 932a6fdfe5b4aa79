"""A trainer that mostly waits, so that many fit on two cores.

`touch /tmp/fail` makes it fail, and `touch /tmp/finish` makes it succeed.
"""

import json
import math
import os
import signal
import sys
import time
from pathlib import Path

import freeride


def losses():
    """Of fitting a line to a sine, one point at a time. Each depends on every one before it."""
    weight, point = 0.0, 0.0
    while True:
        point = (point + 0.618) % 2
        error = weight * point - math.sin(point)
        weight -= 0.001 * error * point
        yield error * error


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    for loss in losses():
        if Path("/tmp/fail").exists():
            sys.exit(1)
        if Path("/tmp/finish").exists():
            break
        time.sleep(0.03)
        with freeride.bubble("recv"):
            time.sleep(0.17)
        freeride.end_iteration()
        os.write(1, f"{json.dumps({'at': time.time(), 'loss': loss})}\n".encode())
