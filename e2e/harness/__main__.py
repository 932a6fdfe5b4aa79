"""Runs the end-to-end tests, or keeps a cluster for working on them."""

import argparse
import fcntl
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from e2e.harness.existing import Existing
from e2e.harness.host import CACHE, ROOT, STATE, HarnessError, install_kubernetes
from e2e.harness.kind import Kind, docker_runs
from e2e.harness.namespaces import Namespaces
from e2e.harness.target import Target

_STARTED = time.monotonic()
_OWNER = STATE / "owner"


def say(message):
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {message}", flush=True)


def up(cluster):
    """Starts a cluster with the images in it, and leaves it running."""
    say("building images")
    cluster.build()
    start(cluster)


def start(cluster):
    down(cluster)
    STATE.mkdir()
    if not isinstance(cluster, Existing):
        _OWNER.write_text(type(cluster).__name__)
    say(f"starting the cluster ({type(cluster).__name__.lower()})")
    target = cluster.up()
    cluster.load()
    target.save()
    say(f"ready: {shlex.join(target.kubectl)}")


def load(cluster):
    """Builds the images again, loads them into the running cluster and restarts the chart's pods."""
    kubectl = Target.load().kubectl
    cluster.build()
    cluster.load()
    subprocess.run(
        [*kubectl, "delete", "pods", "-A", "--selector=app.kubernetes.io/name=freeride"], check=True
    )


def down(cluster):
    """Ends the cluster."""
    if _OWNER.exists() and _OWNER.read_text() != type(cluster).__name__:
        raise HarnessError(f"a test cluster ({_OWNER.read_text().lower()}) is still up: end it first")
    if STATE.exists():
        cluster.down()
        shutil.rmtree(STATE)


def run(cluster):
    """Runs every test on a new cluster, and ends it."""
    try:
        with ThreadPoolExecutor() as pool:
            say("building images")
            building = pool.submit(cluster.build)
            failed = pytest("e2e/api")
            building.result()
        start(cluster)
        failed |= pytest("e2e/cluster")
    finally:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        down(cluster)
    say("failed" if failed else "passed")
    return failed


def pytest(directory):
    say(f"testing {directory}")
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "--durations=5", "--maxfail=3", directory],
        cwd=ROOT,
        start_new_session=True,
    ) as tests:
        try:
            return tests.wait() != 0
        except BaseException:
            # Lets the fixtures remove what they made.
            tests.send_signal(signal.SIGINT)
            tests.wait()
            raise


def main():
    commands = {command.__name__: command for command in (run, up, load, down)}
    parser = argparse.ArgumentParser(prog="python -m e2e.harness", description=__doc__)
    parser.add_argument(
        "command", choices=commands, help=" ".join(f"{name}: {f.__doc__}" for name, f in commands.items())
    )
    parser.add_argument("--context", help="use this kubeconfig context instead of a new cluster")
    parser.add_argument("--registry", help="where that cluster pulls the test images from")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HarnessError("another run of the end-to-end tests is in progress: wait for it") from None
        if arguments.context:
            cluster = Existing(arguments.context, arguments.registry)
        else:
            cluster = Kind() if docker_runs() else Namespaces()
        install_kubernetes()
        return commands[arguments.command](cluster)


try:
    sys.exit(int(bool(main())))
except (HarnessError, subprocess.CalledProcessError) as error:
    sys.exit(f"e2e: {error}")
