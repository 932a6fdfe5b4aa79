"""A file system with chosen options, which needs no root and leaves no mount behind."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def tmpfs(folder, options):
    """Yields the path by which a tmpfs, mounted over `folder` in a namespace of its own, is reached."""
    script = 'mount -t tmpfs -o "$1" none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder, options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as mounter:
        if not mounter.stdout.readline():
            pytest.skip("cannot mount")
        yield Path(f"/proc/{mounter.pid}/root{folder}")
