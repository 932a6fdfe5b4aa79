"""Where the harness keeps things on this machine, and the programs that it installs."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "freeride-e2e"
STATE = CACHE / "state"
KUBERNETES_VERSION = "1.34.3"
TOOLS = CACHE / f"kubernetes-{KUBERNETES_VERSION}" / "bin"


class HarnessError(Exception):
    """The message says what is missing and how to supply it."""


def run(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, **options)


def output(*command):
    return run(*command, stdout=subprocess.PIPE, text=True).stdout.strip()


def install_conda(prefix, *arguments):
    """Makes an environment of conda-forge's packages, unless it is there."""
    complete = prefix / "complete"
    if not complete.exists():
        if not shutil.which("micromamba"):
            raise HarnessError(
                f"micromamba is needed to install {prefix.name} from conda-forge: put it on PATH"
            )
        shutil.rmtree(prefix, ignore_errors=True)
        run(
            "micromamba",
            "create",
            "-yq",
            "-r",
            CACHE / "mamba",
            "-p",
            prefix,
            "-c",
            "conda-forge",
            *arguments,
        )
        complete.touch()


def install_kubernetes():
    """Puts etcd, Kubernetes and Helm on PATH."""
    parts = [f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client")]
    install_conda(TOOLS.parent, *parts, "kubernetes-helm", "etcd", "coredns")
    os.environ["PATH"] = f"{TOOLS}:{os.environ['PATH']}"


def install_debian(package_by_program):
    missing = [package for program, package in package_by_program.items() if not shutil.which(program)]
    if missing:
        run("apt-get", "update", "-qq")
        run(
            *["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing],
            env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
            stdout=subprocess.DEVNULL,
        )
