"""Compiles the launch gate. Run by the package's build, so it imports nothing of the package."""

import os
import shlex
import subprocess
from pathlib import Path


def build(target: Path) -> None:
    """Raises OSError without a compiler, and CalledProcessError if it fails."""
    sources = sorted(Path(__file__).parent.glob("*.c"))
    flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"]
    flags += ["-U_FORTIFY_SOURCE"]  # its checked functions would ask for a newer glibc
    # Before glibc 2.34 these were libraries of their own, which a newer linker would leave out.
    libraries = ["-Wl,-Bsymbolic,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0", "-l:librt.so.1"]
    partial = target.with_suffix(
        ".partial.so"
    )  # overwriting in place would crash programs that have it loaded
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *flags, "-o", partial, *sources, *libraries], check=True)
    partial.replace(target)
