"""A trainer that only waits, so that many fit on two cores. `touch /tmp/fail` makes it fail."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import freeride

signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
for iteration in itertools.count():
    if Path("/tmp/fail").exists():
        sys.exit(1)
    time.sleep(0.03)
    with freeride.bubble("recv"):
        time.sleep(0.17)
    freeride.end_iteration()
    os.write(1, f"{iteration}\n".encode())
