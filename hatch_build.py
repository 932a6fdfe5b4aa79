"""Builds the launch gate and the observer into the wheel, if it can. The SDK installs without them."""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILD_SCRIPT = "sdk/freeride/gate/build.py"


class LaunchGateHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux":
            return
        try:
            libraries = runpy.run_path(str(Path(self.root, BUILD_SCRIPT)))["build"]()
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Building without the launch gate and the observer: {error}")
            return
        build_data["artifacts"] += [str(library.relative_to(self.root)) for library in libraries]
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
