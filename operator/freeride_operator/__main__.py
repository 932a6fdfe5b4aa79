"""Starts the operator, and stops it when any of its parts does."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

import kopf
from prometheus_client import REGISTRY

from freeride_api.client import Api, ApiError
from freeride_operator import metrics, probes
from freeride_operator.controller import mps_pods
from freeride_operator.controller.reconciler import CONCURRENT_PLANS, Reconciler
from freeride_operator.kube.lease import REQUEST_SECONDS, Lease
from freeride_operator.kube.watches import Watches
from freeride_operator.options import parse_options


async def operate(options: Namespace, api: Api, lease: Lease) -> None:
    loop = asyncio.get_running_loop()
    # Until kopf takes signals over. A container's first process ignores those that it does not handle.
    loop.add_signal_handler(signal.SIGTERM, sys.exit)
    loop.set_default_executor(ThreadPoolExecutor(CONCURRENT_PLANS + 4))
    reconciler = Reconciler(api, lease, options.settings)
    cluster = reconciler.cluster
    REGISTRY.register(metrics.Savings(cluster.jobs.items, options.settings.prices))
    REGISTRY.register(metrics.Progress(cluster.tasks.items))
    watches = Watches(api, cluster.caches, options.watch_timeout)
    async with probes.serving(watches, options.address, options.port), asyncio.TaskGroup() as group:
        await watches.await_definitions()
        upgrades = mps_pods.keep_current(api, options.namespace, cluster.pods.items, watches.catch_up)
        # These are made before kopf starts, because it takes later tasks for its own.
        logs = cluster.logs.follow(
            api, lambda: (pod for pod in cluster.own_devices.holders() if cluster.can_hear(pod.node))
        )
        tasks = [*map(group.create_task, (reconciler.run(watches.catch_up), watches.audit(), upgrades, logs))]
        await watches.run()
        for task in tasks:
            task.cancel()


def main() -> None:
    options = parse_options()
    # Spares each collection what the imports made. Rarer ones would let large templates' garbage pile up.
    gc.freeze()
    kopf.configure(log_format=kopf.LogFormat.JSON, log_prefix=False)
    logging.getLogger().setLevel(options.log_level.upper())
    # kopf would log a line for every event of every pod in the cluster.
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    try:
        api = Api("freeride-operator", REQUEST_SECONDS, keep_idle_seconds=1, on_write=metrics.count_write)
    except ApiError as error:
        sys.exit(str(error))
    lease = Lease(api, options.namespace, os.environ.get("HOSTNAME") or socket.gethostname())
    try:
        asyncio.run(operate(options, api, lease))  # returns only when no request is under way
    finally:
        lease.release()


if __name__ == "__main__":
    main()
