"""Builds the C libraries into the wheel, if it can. The SDK installs without them."""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILD_SCRIPTS = {
    "the launch gate and the observer": "sdk/freeride/gate/build.py",
    "the loader": "sdk/freeride_auto_attach/build.py",
}


class LibrariesHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux":
            return
        for what, script in BUILD_SCRIPTS.items():
            try:
                libraries = runpy.run_path(str(Path(self.root, script)))["build"]()
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"Building without {what}: {error}")
                continue
            build_data["artifacts"] += [str(library.relative_to(self.root)) for library in libraries]
            build_data["pure_python"] = False
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
