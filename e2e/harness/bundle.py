"""A *bundle* is a folder with the programs and images of a GPU node, for a machine that has no network."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from e2e.harness import images
from e2e.harness.host import TOOLS, HarnessError, install_debian, install_kubernetes, output, run

TAG = "e2e"
_KUBERNETES = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    *("kubelet", "kubectl", "helm", "coredns"),
)
_GIVEN = (
    *("containerd", "containerd-shim-runc-v2", "ctr", "runc"),
    *("nvidia-container-runtime", "nvidia-ctk", "nvidia-cdi-hook", "nvidia-device-plugin"),
)
_DEBIAN = {name: name for name in ("busybox", "catatonit", "prometheus")}
_BUILDERS = {name: name for name in ("buildah", "mmdebstrap", "runc")}
_CNI = Path("/usr/lib/cni")
# What `kubectl freeride` imports.
_PLUGIN_PACKAGES = ("typer<0.29", "rich", "nvidia-ml-py", "pydantic", "pyyaml")


class Bundle:
    """The folder's layout, and how it is filled."""

    def __init__(self, directory):
        self.directory = Path(directory).resolve()
        self.programs, self.libraries = self.directory / "bin", self.directory / "lib"
        self.images, self.packages = self.directory / "images.tar", self.directory / "packages"
        self._contents = self.directory / "bundle.json"

    def check(self):
        if not self._contents.exists():
            raise HarnessError(f"{self.directory} holds no bundle: make one with `make e2e-gpu-bundle`")
        wanted = json.loads(self._contents.read_text())["python"]
        if wanted != images.PYTHON_VERSION:
            raise HarnessError(
                f"the bundle's pods run Python {wanted}, and cannot use the torch of {sys.executable}: "
                f"make the bundle again with GPU_PYTHON={images.PYTHON_VERSION}"
            )

    def make(self, python_version, search_path):
        """`search_path` is looked through before PATH, for containerd, runc and NVIDIA's programs."""
        given = _find_given(os.pathsep.join(filter(None, [search_path, os.environ["PATH"]])))
        install_kubernetes()
        install_debian(_DEBIAN | _BUILDERS | {str(_CNI / "bridge"): "containernetworking-plugins"})
        self._contents.unlink(missing_ok=True)
        self._copy_programs(given)

        buildah = images.Buildah()
        where = buildah, buildah.conda_image(python_version), "localhost", TAG
        buildah.export(
            [*images.build_product(*where), images.build_trainer(*where), buildah.pause_image()], self.images
        )
        buildah.prune()

        install = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
        wheels = [f"--python-version={python_version}", "--only-binary=:all:", *_PLUGIN_PACKAGES]
        run(*install, f"--target={self.packages}", *wheels)
        self._contents.write_text(json.dumps({"python": python_version}))

    def _copy_programs(self, given):
        for folder in (self.programs, self.libraries):
            folder.mkdir(parents=True, exist_ok=True)
        network = [_CNI / name for name in ("bridge", "host-local", "loopback")]
        kubernetes = [TOOLS / name for name in _KUBERNETES]
        for program in (*given.values(), *kubernetes, *network, *map(shutil.which, _DEBIAN)):
            shutil.copy(program, self.programs)
        # BusyBox does the job that it is named for, and needs fewer libraries than iproute2.
        (self.programs / "busybox").replace(self.programs / "ip")
        for library in re.findall(
            r"=> (\S*/libseccomp\S*)", output("sh", "-c", 'ldd "$0" || :', given["runc"])
        ):
            shutil.copy(library, self.libraries)


def _find_given(search_path):
    found = {name: shutil.which(name, path=search_path) for name in _GIVEN}
    if missing := [name for name, path in found.items() if not path]:
        raise HarnessError(
            f"cannot find {', '.join(missing)}: install containerd 2, runc, NVIDIA's container toolkit "
            "and its device plugin, or name their folders with PROGRAMS=DIR:DIR"
        )
    version = output(found["containerd"], "--version")
    if re.search(r" v?1\.\d+\.", version):
        raise HarnessError(
            f"CDI needs containerd 2, and this is {version}: name its folder with PROGRAMS=DIR"
        )
    return found
