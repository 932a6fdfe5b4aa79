"""Builds the product's two images, and the tests' own on top of them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile

from e2e.harness.host import CACHE, ROOT, HarnessError, install_conda, output, run

PYTHON_VERSION = "{}.{}".format(*sys.version_info)
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def build(builder, registry, tag, *, with_torch=False):
    """Builds all four, and returns their full names."""
    base = builder.base_image()
    names = build_product(builder, base, registry, tag, with_torch=with_torch)
    tests = f"{registry}/freeride-e2e:{tag}"
    builder.build(tests, "e2e/image/Dockerfile", "e2e/image", BASE_IMAGE=names[0])
    return [*names, tests, build_trainer(builder, base, registry, tag, with_torch=with_torch)]


def build_product(builder, base, registry, tag, *, with_torch=False):
    """Builds the two that users get, and returns their full names."""
    product, workloads = names = [f"{registry}/{name}:{tag}" for name in ("freeride", "freeride-workloads")]
    extras = "workloads" if with_torch else ""
    builder.build(product, "images/freeride.Dockerfile", ".", BASE_IMAGE=base)
    builder.build(workloads, "images/workloads.Dockerfile", ".", BASE_IMAGE=base, EXTRAS=extras)
    return names


def build_trainer(builder, base, registry, tag, *, with_torch=False):
    """Builds the one that has trainers and no SDK, and returns its full name."""
    name = f"{registry}/trainer-without-sdk:{tag}"
    torch = re.search(r"^torch==\S+", (ROOT / "images/constraints.txt").read_text(), re.MULTILINE)[0]
    with tempfile.TemporaryDirectory() as context:
        shutil.copytree(ROOT / "workloads", f"{context}/app", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(ROOT / "e2e/image/programs", f"{context}/programs")
        for source in ROOT.glob("tests/gate/stand_in_*.c"):
            shutil.copy(source, context)
        arguments = {"BASE_IMAGE": base, "TORCH": torch if with_torch else ""}
        builder.build(name, "e2e/image/trainer.Dockerfile", context, **arguments)
    return name


def _build_options(name, dockerfile, context, arguments):
    options = [f"--build-arg={key}={value}" for key, value in arguments.items()]
    return [*options, "-q", "-t", name, "-f", ROOT / dockerfile, ROOT / context]


class Docker:
    def base_image(self):
        return f"python:{PYTHON_VERSION}-slim-bookworm"

    def build(self, name, dockerfile, context, **arguments):
        run("docker", "build", *_build_options(name, dockerfile, context, arguments))


class Buildah:
    """Needs no daemon and no registry, and keeps its storage under the harness's cache."""

    _DIR = CACHE / "buildah"

    def _privately(self, *command):
        """With a /var/lib and a /run of its own, and its temporary files in memory."""
        self._DIR.mkdir(parents=True, exist_ok=True)
        mounts = 'mkdir -p "$0" && mount --bind "$0" /var/lib && mount -t tmpfs -o mode=755 run /run'
        return [
            "unshare",
            "-m",
            "sh",
            "-c",
            f'{mounts} && TMPDIR=/run exec "$@"',
            self._DIR / "lib",
            *command,
        ]

    def _command(self, *arguments):
        return self._privately("buildah", "--storage-driver=overlay", *arguments)

    def _has(self, name):
        return name in output(*self._command("images", "--format={{.Name}}:{{.Tag}}")).split()

    def _extend(self, base, name, source, destination, setting):
        container = output(*self._command("from", "--pull-never", base))
        output(*self._command("add", container, source, destination))
        output(*self._command("config", setting, container))
        output(*self._command("commit", "-q", "--rm", container, name))

    def base_image(self):
        if PYTHON_VERSION != "3.11":
            raise HarnessError(
                f"test pods run Python 3.11 with torch from .venv, which has Python {PYTHON_VERSION}: "
                "remake .venv with PYTHON=python3.11, or install Docker and kind"
            )
        return self._debian("localhost/debian-pip:bookworm", "python3-pip,ca-certificates")

    def conda_image(self, python_version):
        """Debian with conda-forge's Python, as many ML images have it."""
        name = f"localhost/debian-conda:{python_version}"
        if not self._has(name):
            prefix = self._DIR / f"python-{python_version}"
            install_conda(prefix, "--relocate-prefix=/opt/conda", f"python={python_version}", "pip")
            debian = self._debian("localhost/debian:bookworm", "ca-certificates")
            self._extend(debian, name, prefix, "/opt/conda", f"--env=PATH=/opt/conda/bin:{_PATH}")
        return name

    def _debian(self, name, packages):
        if not self._has(name):
            archive = self._DIR / "base.tar"
            options = [f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "man", "locale")]
            options += ["--variant=apt", f"--include={packages}"]
            run(*self._privately("mmdebstrap", "-q", *options, "bookworm", archive))
            self._extend("scratch", name, archive, "/", f"--env=PATH={_PATH}")
            archive.unlink()
        return name

    def pause_image(self):
        name = "localhost/pause:1"
        if not self._has(name):
            self._extend("scratch", name, "/usr/bin/catatonit", "/pause", '--entrypoint=["/pause","-P"]')
        return name

    def build(self, name, dockerfile, context, **arguments):
        # pip inside the build trusts what this machine trusts.
        pip_conf = self._DIR / "pip.conf"
        pip_conf.write_text(f"[global]\ncert = {_CERTIFICATES}\ndisable-pip-version-check = true\n")
        mounts = [f"-v={_CERTIFICATES}:{_CERTIFICATES}:ro", f"-v={pip_conf}:/etc/pip.conf:ro"]
        options = _build_options(name, dockerfile, context, arguments)
        # Buildah prefers crun where that is installed, which refuses hybrid cgroups.
        command = self._command(
            "build", "--runtime=runc", "--pull-never", "--network=host", *mounts, *options
        )
        run(*command, stdout=subprocess.DEVNULL)

    def export(self, names, archive):
        """One archive for all, which holds the layers that they share once."""
        with tempfile.TemporaryDirectory(dir=self._DIR) as layout:
            for name in names:
                run(*self._command("push", "-q", "--disable-compression", name, f"oci:{layout}:{name}"))
            run("tar", "-cf", archive, "-C", layout, *os.listdir(layout))

    def prune(self):
        output(*self._command("rm", "--all"))
        output(*self._command("rmi", "--prune"))
