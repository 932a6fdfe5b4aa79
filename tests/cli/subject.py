"""A trainer that writes down what happens to it, one JSON value a line. Its arguments: a folder, a manner."""

import contextlib
import json
import os
import resource
import signal
import sys
import time

folder, manner = sys.argv[1:3]
heard = []


def note(*event):
    with open(f"{folder}/events", "a") as events:
        events.write(json.dumps(event) + "\n")


def inherited():
    with open("/proc/self/status") as status:
        masks = [line for line in status if line.startswith(("SigBlk", "SigIgn", "Umask"))]
    with open("/proc/self/environ") as environment:
        variables = dict(entry.split("=", 1) for entry in environment.read().split("\0")[:-1])
    descriptors = [number for number in range(256) if os.path.exists(f"/proc/self/fd/{number}")]
    return masks, descriptors, resource.getrlimit(resource.RLIMIT_CORE), variables


def use_terminal():
    with open("/dev/tty") as terminal:
        typed = terminal.readline(), sys.stdin.readline()
        note("terminal", [os.isatty(each) for each in range(3)], os.tcgetpgrp(0) == os.getpgrp())
        note("typed", *typed)


def hear(number, _):
    heard.append(number)
    size = list(os.get_terminal_size(0)) if number == signal.SIGWINCH and os.isatty(0) else []
    note(signal.Signals(number).name, *size)


if "leaves" in sys.argv[3:]:  # as `timeout` does
    os.setpgid(0, 0)
if manner == "inherits":
    note(*inherited())
    sys.exit()
if manner == "plain":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
else:
    for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "RTMIN"):
        if signal.getsignal(number := getattr(signal, f"SIG{name}")) is not signal.SIG_IGN:
            signal.signal(number, hear)
if manner == "stubborn":
    signal.signal(signal.SIGTSTP, hear)
if manner == "terminal":
    use_terminal()
with open(f"{folder}/pid.new", "w") as file:
    file.write(str(os.getpid()))
os.rename(f"{folder}/pid.new", f"{folder}/pid")
if manner.startswith("SIG"):
    signal.raise_signal(getattr(signal, manner))
# It saves for as long as the test says.
while not os.path.exists(f"{folder}/saved"):
    time.sleep(0.01)
with contextlib.suppress(OSError):
    print("the last line", flush=True)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # Python drops its handlers as it exits
note("saved")
sys.exit(7)
