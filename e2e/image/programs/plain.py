"""Knows nothing of FreeRide, so only the freezer pauses it. It holds memory, and logs when it runs."""

import json
import signal
import time

# Like a container's first process that has set no handler.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
held = b"x" * (32 << 20)
while True:
    print(json.dumps({"at": time.time()}))
    time.sleep(0.05)
