"""Writes a trace of a program's steps: when each line came from the terminal that is our standard input.

It is a process of its own, so that it is neither frozen with the program nor in the sidecar's way.
"""

import contextlib
import json
import os
import re
import sys
import time

_KEPT_LINES = 1000
_KEPT_CHARACTERS = 200


def main() -> None:
    path, pattern = sys.argv[1], re.compile(sys.argv[2])
    steps = 0
    os.close(1)  # which says that we are ready
    # Reading a terminal fails once its last writer has gone.
    with open(path, "a", buffering=1) as trace, open(0, "rb") as terminal, contextlib.suppress(OSError):
        unfinished = b""
        while chunk := terminal.read1():
            end_ns = time.monotonic_ns()
            *lines, unfinished = re.split(b"[\r\n]", unfinished[-(1 << 16) :] + chunk)
            for line in filter(pattern.search, (each.decode(errors="replace") for each in lines if each)):
                steps += 1
                text = {"line": line[:_KEPT_CHARACTERS]} if steps <= _KEPT_LINES else {}
                print(json.dumps({"end_ns": end_ns, **text}), file=trace)


if __name__ == "__main__":
    main()
