"""The sidecar of one Kubernetes node."""

from freeride_sidecar import shutdown
from freeride_sidecar.cluster import dead_man, logs
from freeride_sidecar.cluster.api_server import ApiServer
from freeride_sidecar.cluster.service import Service
from freeride_sidecar.cluster.settings import Settings


def main() -> None:
    settings = Settings.from_arguments()
    logs.configure(settings.log_level)
    stop = shutdown.on_signal()
    dead_man.arm()
    Service(settings, ApiServer.in_cluster(), stop).run()


if __name__ == "__main__":
    main()
