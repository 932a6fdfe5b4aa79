"""Builds the launch gate into the wheel where that is possible. The SDK installs without it."""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "sdk/freeride/gate/libfreeride_gate.so"


class LaunchGateHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux":
            return
        target = Path(self.root, LIBRARY)
        try:
            runpy.run_path(str(target.with_name("build.py")))["build"](target)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Building without the launch gate: {error}")
            return
        build_data["artifacts"].append(LIBRARY)
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
