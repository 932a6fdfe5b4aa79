"""Runs the end-to-end tests, or keeps a cluster for working on them."""

import argparse
import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from e2e.harness.bundle import Bundle
from e2e.harness.existing import Existing
from e2e.harness.gpu_node import KINDS, GpuNode
from e2e.harness.host import CACHE, ROOT, STATE, HarnessError, install_kubernetes
from e2e.harness.images import PYTHON_VERSION
from e2e.harness.kind import Kind, docker_runs
from e2e.harness.namespaces import Namespaces
from e2e.harness.target import Target

_STARTED = time.monotonic()
_OWNER = STATE / "owner"
_TESTS = ROOT / "e2e" / "cluster"
# These change the chart or stop its pods, so nothing runs beside them.
_EXCLUSIVE = [_TESTS / name for name in ("faults", "test_release.py", "test_nvidia.py", "test_parking.py")]
# About half of the rest, by time.
_SECOND_LANE = [
    _TESTS / f"test_{name}.py" for name in ("harvest", "monitoring", "plugin", "deadlines", "logs")
]
_QUICK_OR_CI = "-m=not slow or ci"
_GPU_TESTS = ROOT / "e2e" / "gpu"


def say(message):
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {message}", flush=True)


def up(cluster):
    """Starts a cluster with the images in it, and leaves it running."""
    with ThreadPoolExecutor() as pool:
        tools = pool.submit(install_kubernetes)
        build(cluster)
        tools.result()
    start(cluster, lanes=1)


def build(cluster):
    say("building images")
    cluster.build()


def start(cluster, lanes):
    down(cluster)
    STATE.mkdir()
    if not isinstance(cluster, Existing):
        _OWNER.write_text(type(cluster).__name__)
    say(f"starting the cluster ({type(cluster).__name__.lower()})")
    target = cluster.up(lanes)
    target.save()
    say(f"ready: {shlex.join(target.kubectl)}")
    return target


def load(cluster):
    """Builds the images again, loads them into the running cluster and restarts the chart's pods."""
    kubectl = Target.load().kubectl
    install_kubernetes()
    build(cluster)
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
    """Runs the quick tests and those marked for CI on a new cluster, and ends it."""
    with _ending(cluster), ThreadPoolExecutor() as pool, ExitStack() as stack:
        building = pool.submit(build, cluster)
        install_kubernetes()
        api = stack.enter_context(_pytest("the API server's tests", _QUICK_OR_CI, "e2e/api"))
        building.result()
        lanes = start(cluster, lanes=2).lanes
        shares = [[_TESTS, *(f"--ignore={path}" for path in _EXCLUSIVE + _SECOND_LANE)], _SECOND_LANE]
        results = [api()]
        for group in [shares] if lanes > 1 else [[share] for share in shares]:
            running = [
                stack.enter_context(_pytest(f"lane {lane}", _QUICK_OR_CI, *share, lane=lane))
                for lane, share in enumerate(group)
            ]
            results += [passed() for passed in running]
        results.append(stack.enter_context(_pytest("faults and the chart", _QUICK_OR_CI, *_EXCLUSIVE))())
    return _verdict(all(results))


def faults(cluster):
    """Runs every test of a fault on a new cluster, prints how long recovery took, and ends it."""
    with _ending(cluster):
        up(cluster)
        with _pytest("faults", _TESTS / "faults") as passed:
            result = passed()
    return _verdict(result)


def gpu(nodes, selection):
    """Runs the tests of a real GPU on each of these nodes in turn, and ends it."""
    results = []
    # One failure must not cost the other checks their turn on a GPU.
    options = ["-v", "--tb=short", "--maxfail=0", "--timeout=0", "--durations=20", f"-k={selection}"]
    for node in nodes:
        with _ending(node):
            start(node, lanes=1)
            with _pytest(f"the {node.kind} node's tests", *options, _GPU_TESTS) as passed:
                results.append(passed())
    return _verdict(all(results))


def _verdict(passed):
    say("passed" if passed else "failed")
    return not passed


@contextmanager
def _ending(cluster):
    try:
        yield
    finally:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
        down(cluster)
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def _pytest(title, *arguments, lane=None):
    """Starts tests. What it yields waits for them, prints their output and says whether they passed."""
    say(f"starting {title}")
    command = [sys.executable, "-m", "pytest", "--durations=5", "--maxfail=3", *map(str, arguments)]
    environment = os.environ | ({} if lane is None else {"E2E_LANE": str(lane)})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **options) as tests:

        def passed():
            while chunk := tests.stdout.read1():
                sys.stdout.buffer.write(chunk)
                sys.stdout.flush()
            say(f"done with {title}")
            return tests.wait() == 0

        try:
            yield passed
        finally:
            # Lets the fixtures remove what they made.
            tests.send_signal(signal.SIGINT)
            tests.communicate()


_COMMANDS = {command.__name__: command for command in (run, faults, up, load, down)}


def _parser():
    parser = argparse.ArgumentParser(prog="python -m e2e.harness", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        add = commands.add_parser(name, help=command.__doc__).add_argument
        add("--context", help="use this kubeconfig context instead of a new cluster")
        add("--registry", help="where that cluster pulls the test images from")

    add = commands.add_parser("bundle", help="Gathers a GPU node's programs and images.").add_argument
    add("bundle", type=Bundle, help="the folder to fill")
    add("--python", default=PYTHON_VERSION, help="the version of the GPU machine's Python, which has torch")
    add(
        "--programs",
        metavar="DIR:DIR",
        help="where containerd, runc and NVIDIA's programs are, if not on PATH",
    )

    add = commands.add_parser("gpu", help="Runs the tests of a real GPU, from a bundle.").add_argument
    add("bundle", type=Bundle)
    add("results", type=Path, help="the folder for figures and logs")
    add("--node", choices=KINDS, action="append", help="default: cdi, then default-runtime")
    add("-k", default="", metavar="EXPRESSION", help="which tests, as for pytest")
    return parser


def _dispatch(arguments):
    if arguments.command == "bundle":
        return arguments.bundle.make(arguments.python, arguments.programs)
    if arguments.command == "gpu":
        kinds = arguments.node or ["cdi", "default-runtime"]
        return gpu([GpuNode(arguments.bundle, kind, arguments.results) for kind in kinds], arguments.k)
    if arguments.context:
        cluster = Existing(arguments.context, arguments.registry)
    else:
        cluster = Kind() if docker_runs() else Namespaces()
    return _COMMANDS[arguments.command](cluster)


def main():
    arguments = _parser().parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HarnessError("another run of the end-to-end tests is in progress: wait for it") from None
        return _dispatch(arguments)


try:
    sys.exit(int(bool(main())))
except (HarnessError, subprocess.CalledProcessError) as error:
    sys.exit(f"e2e: {error}")
