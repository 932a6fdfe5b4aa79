"""Saves on SIGTERM, takes its time over that, and exits 0, as Lightning does. Its third run finishes."""

import os
import signal
import sys
import time
from pathlib import Path

journal = Path(os.environ["FREERIDE_CHECKPOINT_DIR"], "journal")
journal.parent.mkdir(parents=True, exist_ok=True)
journal.touch()


def note(line):
    with journal.open("a") as file:
        print(line, file=file)


def save(*_):
    time.sleep(2)
    note("saved")
    sys.exit(0)


signal.signal(signal.SIGTERM, save)
if journal.read_text().count("saved") < 2:
    print("fitting", flush=True)
    while True:
        time.sleep(0.05)
note("finished")
