"""Running programs on the stand-in driver."""

import sys
from pathlib import Path
from typing import NamedTuple


class Work(NamedTuple):
    kind: str
    submitted_ns: int
    start_ns: int
    end_ns: int


def program(statements):
    return [sys.executable, str(Path(__file__).with_name("cuda_program.py")), statements]


def environment(libraries, log, gated=True):
    log.touch()
    preload = {"LD_PRELOAD": str(libraries / "gate.so")} if gated else {}
    return {"LD_LIBRARY_PATH": str(libraries), "GPU_LOG": str(log), **preload}


def work_in(log):
    lines = [line.split() for line in log.read_text().split("\n")[:-1]]
    return [Work(kind, *map(int, times)) for kind, *times in lines]
