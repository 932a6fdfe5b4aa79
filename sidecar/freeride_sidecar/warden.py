"""Freezes a node's side tasks while its sidecar is away, and in the end evicts them."""

import argparse
import logging
from pathlib import Path

from freeride_sidecar.host import driver, shutdown
from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.host.mps import MpsControl
from freeride_sidecar.host.mps_pipes import MpsPipes
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.recovery.warden import PATIENCE_SECONDS, take_recalls, watch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state-dir", type=Path, required=True, help="the sidecar's state folder")
    parser.add_argument("--socket", type=Path, help="the sidecar's, beside which trainers look for ours")
    parser.add_argument("--mps-pipe-dir", type=Path, help="where MPS listens, on the nvidia back end")
    parser.add_argument("--driver-root", help="in a pod: use the node's driver, and look here first")
    parser.add_argument("--patience", type=float, default=PATIENCE_SECONDS, help="seconds to wait for it")
    parser.add_argument(
        "--once", action="store_true", help="it will not return: then also quit MPS, and exit"
    )
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="freeride warden: %(message)s")
    stopping = shutdown.on_signal()

    def release(pids: frozenset[int]) -> bool:
        if arguments.driver_root is not None:
            driver.adopt(arguments.driver_root)
        return not arguments.mps_pipe_dir or MpsPipes(arguments.mps_pipe_dir).release(pids)

    if arguments.socket:
        take_recalls(arguments.state_dir, release, arguments.socket)
    away = watch(arguments.state_dir, release, arguments.patience, stopping, arguments.once)
    if away and arguments.once:
        for group in (entry.group() for entry in Ledger(arguments.state_dir).entries()):
            if isinstance(group, Cgroup):
                group.remove()
        if arguments.mps_pipe_dir:
            MpsControl(arguments.mps_pipe_dir).ask("quit")


if __name__ == "__main__":
    main()
