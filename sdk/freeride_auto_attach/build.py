"""Compiles the loader. Run by the package's build, so it imports nothing of the package."""

import os
import shlex
import subprocess
from pathlib import Path

_LIBRARY = Path(__file__).with_name("libfreeride_loader.so")


def build(target: Path = _LIBRARY) -> list[Path]:
    """Returns the library. Raises OSError without a compiler, and CalledProcessError if it fails."""
    flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"]
    # It runs before there is a libc, so the link fails if the compiler has slipped in a call to one.
    flags += ["-ffreestanding", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-nostdlib", "-Wl,-z,defs"]
    partial = target.with_suffix(".partial.so")  # running programs have the old one mapped
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *flags, "-o", partial, Path(__file__).with_name("loader.c")], check=True)
    return [partial.replace(target)]


if __name__ == "__main__":
    build()
