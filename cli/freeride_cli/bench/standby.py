"""Imports a workload, then waits to be released: imports take longer than a trial, and are no part of it."""

import importlib
import sys
from pathlib import Path


def main() -> None:
    ready, name, *arguments = sys.argv[1:]
    workload = importlib.import_module(f"freeride_workloads.{name}")
    importlib.import_module("torch._dynamo")  # the first optimizer would
    Path(ready).touch()
    if sys.stdin.readline():
        workload.main(arguments)


if __name__ == "__main__":
    main()
