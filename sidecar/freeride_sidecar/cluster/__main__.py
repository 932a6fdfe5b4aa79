"""The sidecar of one Kubernetes node."""

import signal
import threading
import time

from freeride_sidecar.cluster import logs
from freeride_sidecar.cluster.api_server import ApiServer
from freeride_sidecar.cluster.dead_man import DeadManSwitch
from freeride_sidecar.cluster.service import Service
from freeride_sidecar.cluster.settings import Settings

# Short enough for the next sidecar to adopt the side tasks before the warden evicts them.
_HUNG_SECONDS = 10


def main() -> None:
    settings = Settings.from_arguments()
    logs.configure(settings.log_level)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=_stay_alive, name="alive", daemon=True).start()
    Service(settings, ApiServer.in_cluster(), stop).run()


def _stay_alive() -> None:
    switch = DeadManSwitch(_HUNG_SECONDS)
    while True:
        switch.press()
        time.sleep(1)


if __name__ == "__main__":
    main()
