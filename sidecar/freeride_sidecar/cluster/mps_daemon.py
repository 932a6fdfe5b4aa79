"""Keeps a node's MPS control daemon running. In a pod of its own, it lets clients outlive a sidecar."""

import logging
import sys
from pathlib import Path

from freeride_api import names
from freeride_sidecar import shutdown
from freeride_sidecar.cluster import logs
from freeride_sidecar.mps import MpsDaemon

logger = logging.getLogger(__name__)

_LOG_DIR = Path("/var/log/nvidia-mps")
_MISSES = 3


def main() -> None:
    logs.configure("info")
    stop = shutdown.on_signal()
    # Clients of any UID create files in both.
    for directory in (names.MPS_PIPE_DIR, names.MPS_SHM_DIR):
        Path(directory).chmod(0o1777)
    with MpsDaemon(Path(names.MPS_PIPE_DIR), _LOG_DIR, multiuser=True) as daemon:
        logger.info("started")
        misses = 0
        # Restarting ends every client, so one slow answer is not enough.
        while not stop.wait(5):
            misses = 0 if daemon.alive() else misses + 1
            if misses == _MISSES:
                logger.error("the MPS control daemon no longer answers", extra={"logs": _LOG_DIR})
                sys.exit(1)


if __name__ == "__main__":
    main()
