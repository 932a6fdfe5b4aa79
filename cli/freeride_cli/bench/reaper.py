"""Ends what a benchmark has started outside the sidecar's care, should the benchmark itself be killed.

It is a process of its own, which reads groups' addresses until its standard input ends.
"""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from freeride_sidecar.host import ending
from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.host.mps_pipes import MpsPipes
from freeride_sidecar.model import ProcessGroup
from freeride_sidecar.recovery.ledger import Entry


@contextlib.contextmanager
def open_reaper(mps_pipe_dir: Path | None) -> Iterator[Callable[[ProcessGroup], None]]:
    """Gives the function that puts a group in its care."""
    command = [sys.executable, "-P", "-m", __name__, str(mps_pipe_dir or "")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as process:
        yield lambda group: print(group.address, file=process.stdin, flush=True)


def main() -> None:
    def release(pids: frozenset[int]) -> bool:
        return not sys.argv[1] or MpsPipes(Path(sys.argv[1])).release(pids)

    for address in sys.stdin.read().splitlines():
        group = Entry("", address).group()
        if group is not None and group.pids():
            ending.end_politely(group, release, ending.Facts(shared=True))
        if isinstance(group, Cgroup):
            group.remove()


if __name__ == "__main__":
    main()
