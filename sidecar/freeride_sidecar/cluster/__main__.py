"""The sidecar of one Kubernetes node."""

from freeride_api.client import Api
from freeride_sidecar.cluster import hang_timer, logs
from freeride_sidecar.cluster.service import Service
from freeride_sidecar.cluster.settings import Settings
from freeride_sidecar.host import shutdown


def main() -> None:
    settings = Settings.from_arguments()
    logs.configure(settings.log_level)
    stop = shutdown.on_signal()
    hang_timer.arm()
    Service(settings, Api("freeride-sidecar"), stop).run()


if __name__ == "__main__":
    main()
