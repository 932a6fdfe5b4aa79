"""Imports a workload, then waits to be released: imports take longer than a trial, and are no part of it."""

import importlib
import sys
from pathlib import Path


def _hold(size_bytes: int) -> object:
    if not size_bytes:
        return None
    torch = importlib.import_module("torch")
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda" if torch.cuda.is_available() else "cpu")


def main() -> None:
    ready, name, ballast_bytes, *arguments = sys.argv[1:]
    workload = importlib.import_module(f"freeride_workloads.{name}")
    importlib.import_module("torch._dynamo")  # the first optimizer would
    Path(ready).touch()
    if sys.stdin.readline():
        ballast = _hold(int(ballast_bytes))
        workload.main(arguments)
        del ballast


if __name__ == "__main__":
    main()
