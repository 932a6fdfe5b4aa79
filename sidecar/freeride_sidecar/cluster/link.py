"""Offers a GPU node's link from a pod of its own, so that a trainer gets it while the sidecar is away.

A mount cannot be added to a running pod: a trainer that starts without the link is never harvested.
"""

import logging
from contextlib import closing

from freeride_sidecar.cluster import endpoints, hang_timer, logs
from freeride_sidecar.cluster.kubelet.plugin import DevicePlugin, registration_problem
from freeride_sidecar.cluster.kubelet.wire import KubeletError
from freeride_sidecar.cluster.resources import link_resource
from freeride_sidecar.cluster.settings import Settings
from freeride_sidecar.cluster.supply import Supply
from freeride_sidecar.host import shutdown

logger = logging.getLogger(__name__)


def main() -> None:
    settings = Settings.from_arguments()
    logs.configure(settings.log_level)
    stop = shutdown.on_signal()
    hang_timer.arm()
    supply = Supply(settings.gate_dir)
    supply.install()
    plugin = DevicePlugin(link_resource(supply))
    with endpoints.serve(settings.port, lambda: registration_problem([plugin])), closing(plugin):
        while not stop.is_set():
            try:
                plugin.register(settings.plugin_dir)
            except KubeletError as error:
                logger.warning("will try again", extra={"error": str(error)})
            stop.wait(0.5)


if __name__ == "__main__":
    main()
