"""Writes a trace of a program's steps: when each line came from the terminal that is our standard input.

It is a process of its own, so that it is neither frozen with the program nor in the sidecar's way.
"""

import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path

PASSED_OVER = ".passed"  # the suffix of a file with the last line that was no step, until one is

_ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")  # as for a colour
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
            texts = [text for each in lines if (text := _ESCAPE.sub(b"", each).decode(errors="replace"))]
            if texts and not steps:
                Path(path).with_suffix(PASSED_OVER).write_text(texts[-1][:_KEPT_CHARACTERS])
            for line in filter(pattern.search, texts):
                steps += 1
                kept = {"line": line[:_KEPT_CHARACTERS]} if steps <= _KEPT_LINES else {}
                print(json.dumps({"end_ns": end_ns, **kept}), file=trace)


if __name__ == "__main__":
    main()
