"""The MPS pod: runs the control daemons that the sidecar asks for, so that their clients outlive a sidecar.

Each has a thread of its own, so one that hangs reaches no other. None runs unasked, because it would hold
the driver open. Told to end, the pod takes no more requests, and waits for the clients that it has.
"""

import argparse
import logging
import shutil
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from freeride_api import names
from freeride_sidecar.cluster import logs
from freeride_sidecar.host import driver, mps, shutdown
from freeride_sidecar.host.mps_pipes import TRAINER_PREFIX, MpsPipes
from freeride_sidecar.model import DeviceError

logger = logging.getLogger(__name__)

_LOG_DIR = Path("/var/log/nvidia-mps")
_DRIVER_COPIES = Path("/var/lib/freeride-driver")
# Restarting a daemon ends its clients, so one slow answer is not enough.
_MISSES = 3
_EVICTION_PERIODS = 5


class Supervisor:
    """Starts, watches and ends a control daemon for each name that the sidecar wants."""

    def __init__(
        self,
        pipes: MpsPipes,
        log_dir: Path,
        stop: threading.Event,
        adopt_driver: Callable[[], object],
        period_seconds: float = 2,
    ) -> None:
        self._pipes, self._log_dir, self._stop = pipes, log_dir, stop
        self._adopt_driver, self._period_seconds = adopt_driver, period_seconds

    def run(self) -> None:
        self._take_over()
        self._adopt_driver()
        keepers: dict[str, threading.Thread] = {}
        with self._pipes.supervise():
            logger.info("started")
            while not self._stop.wait(0.1):
                keepers = {name: each for name, each in keepers.items() if each.is_alive()}
                for name in self._pipes.wanted() - keepers.keys():
                    keepers[name] = threading.Thread(target=self._keep, args=(name,), name=name)
                    keepers[name].start()
        logger.info("ending once the clients have")
        for keeper in keepers.values():
            keeper.join()

    def _take_over(self) -> None:
        """The clients of a single daemon for the whole node could write anything into the folder."""
        root = self._pipes.root
        if root.stat().st_mode & 0o002:
            root.chmod(0o755)
            for path in root.iterdir():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def _keep(self, name: str) -> None:
        folder, shared = self._pipes.root / name, name.startswith(TRAINER_PREFIX)
        if mps.MpsControl(folder).alive():  # an earlier pod's, which waits for its clients
            self._stop.wait(self._period_seconds)
            return
        try:
            self._adopt_driver()
            multiuser = mps.serves_many_users()
            daemon = mps.MpsDaemon(folder, self._log_dir / name, multiuser, "" if shared else name)
            for each in (folder, self._log_dir / name):
                each.mkdir(parents=True, exist_ok=True)
                each.chmod(0o1777)  # clients, and some drivers' servers, write there under any UID
            daemon.start()
        except (DeviceError, OSError) as error:
            logger.error("cannot start a daemon", extra={"daemon": name, "error": str(error)})
            self._pipes.set_problem(name, str(error))
            (folder / "control").unlink(missing_ok=True)
            self._stop.wait(self._period_seconds)
            return
        self._pipes.set_problem(name, "")
        logger.info("started a daemon", extra={"daemon": name})
        asked_to_quit = self._follow(name, daemon, shared)
        logger.info("a daemon has ended", extra={"daemon": name})
        (folder / "control").unlink(missing_ok=True)
        if not asked_to_quit and not shared:
            # Its server would hold the GPU for ever. The sidecar gets the time to evict the clients first.
            self._pipes.set_problem(name, "it ended or hung, and is being replaced")
            time.sleep(_EVICTION_PERIODS * self._period_seconds)
            daemon.kill()
        if shared and name not in self._pipes.wanted():  # a GPU's folder stays: pods may have it mounted
            shutil.rmtree(folder, ignore_errors=True)
            shutil.rmtree(self._log_dir / name, ignore_errors=True)

    def _follow(self, name: str, daemon: mps.MpsDaemon, shared: bool) -> bool:
        """Until the daemon ends or is given up. Returns whether it was asked to quit."""
        misses, asked_to_quit = 0, False
        while daemon.running:
            time.sleep(self._period_seconds)
            wanted = name in self._pipes.wanted()
            try:
                needless = daemon.control.faulted() or not wanted or self._stop.is_set()
                if needless and not daemon.control.clients():
                    asked_to_quit = True
                    daemon.stop()
                misses = 0
            except DeviceError:
                misses += 1
            if misses >= _MISSES and not (shared and wanted):  # a trainer may still work through its server
                logger.error("killing a daemon that no longer answers", extra={"daemon": name})
                daemon.kill()
        return asked_to_quit


def _adopt_driver(first_root: str) -> None:
    """Where a server runs as its client's user, that user cannot follow a link into the node's files."""
    found = driver.adopt(first_root)
    try:
        if found and (any(_DRIVER_COPIES.iterdir()) or not mps.serves_many_users()):
            driver.copy_mps(found, _DRIVER_COPIES)  # also so that an older driver's copies no longer count
    except OSError as error:
        logger.error("cannot copy the driver's MPS", extra={"error": str(error)})


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("--driver-root", default="", help="where on the node to look for the driver first")
    driver_root = parser.parse_args().driver_root
    logs.configure("info")
    Path(names.MPS_SHM_DIR).chmod(0o1777)
    pipes = MpsPipes(Path(names.MPS_PIPE_DIR))
    Supervisor(pipes, _LOG_DIR, shutdown.on_signal(), partial(_adopt_driver, driver_root)).run()


if __name__ == "__main__":
    main()
