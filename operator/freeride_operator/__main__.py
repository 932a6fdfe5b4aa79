"""Starts the operator, and stops it when any of its parts does."""

import asyncio
import logging
import os
import signal
import socket
import sys

import aiohttp
import kopf
from prometheus_client import REGISTRY

from freeride_operator import metrics, mps_pods
from freeride_operator.api import Api
from freeride_operator.lease import Lease
from freeride_operator.options import Options, parse_options
from freeride_operator.probes import serving
from freeride_operator.reconciler import Reconciler
from freeride_operator.watches import Watches, login


async def operate(options: Options) -> None:
    # Until kopf takes signals over. A container's first process ignores those that it does not handle.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, sys.exit)
    # A kept connection may have died unnoticed, and the write that found out would wait for its timeout.
    connector = aiohttp.TCPConnector(keepalive_timeout=1)
    async with aiohttp.ClientSession(connector=connector) as session:
        client = Api(session, login)
        lease = Lease(client, options.namespace, os.environ.get("HOSTNAME") or socket.gethostname())
        reconciler = Reconciler(client, lease, options.settings)
        REGISTRY.register(metrics.Savings(reconciler.cluster.jobs.items, options.settings.prices))
        watches = Watches(client, reconciler.cluster.caches, options.watch_timeout_seconds)
        async with serving(watches, options.address, options.port):
            await watches.await_definitions()
            try:
                async with asyncio.TaskGroup() as group:
                    # These are made before kopf starts, because it takes later tasks for its own.
                    planning = group.create_task(reconciler.run(watches.catch_up))
                    auditing = group.create_task(watches.audit_regularly())
                    upgrading = group.create_task(
                        mps_pods.keep_current(
                            client, options.namespace, reconciler.cluster.pods.items, watches.catch_up
                        )
                    )
                    await watches.run()
                    upgrading.cancel()
                    planning.cancel()
                    auditing.cancel()
            finally:
                await lease.release()


def main() -> None:
    options = parse_options()
    kopf.configure(log_format=kopf.LogFormat.JSON, log_prefix=False)
    logging.getLogger().setLevel(options.log_level.upper())
    # kopf would log a line for every event of every pod in the cluster.
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    try:
        asyncio.run(operate(options))
    except kopf.LoginError as error:
        sys.exit(f"cannot reach a cluster: {error} Run in a pod with a service account, or set KUBECONFIG.")


if __name__ == "__main__":
    main()
