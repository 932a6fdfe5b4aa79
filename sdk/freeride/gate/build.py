"""Compiles the launch gate and the observer. The wheel's build runs it, so it imports nothing of ours."""

import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SOURCES = Path(__file__).parent
_PARTS = {"libfreeride_gate.so": ("pacing", "memory"), "libfreeride_observer.so": ("observer",)}


def build(folder: Path = _SOURCES) -> list[Path]:
    """Returns the libraries. Raises OSError without a compiler, and CalledProcessError if it fails."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda name: _compile(_PARTS[name], folder / name), _PARTS))


def _compile(parts: tuple[str, ...], target: Path) -> Path:
    folders = [_SOURCES / part for part in ("common", *parts)]
    sources = [source for folder in folders for source in sorted(folder.glob("*.c"))]
    flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"]
    flags += [f"-I{folder}" for folder in folders]
    flags += ["-U_FORTIFY_SOURCE"]  # its checked functions would ask for a newer glibc
    flags += ["-fno-stack-protector"]  # on AArch64 it needs glibc's loader, which a musl image lacks
    # Before glibc 2.34 these were libraries of their own, which a newer linker would leave out.
    libraries = ["-Wl,-Bsymbolic,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0", "-l:librt.so.1"]
    partial = target.with_suffix(
        ".partial.so"
    )  # overwriting in place would crash programs that have it loaded
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *flags, "-o", partial, *sources, *libraries], check=True)
    return partial.replace(target)


if __name__ == "__main__":
    build()
