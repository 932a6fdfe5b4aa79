"""However the sidecar is missing, training goes on."""

import os
import socket
import subprocess
import sys

import pytest

TRAINER = """
import sys, freeride
for _ in range(3000):
    with freeride.bubble("recv"), freeride.bubble(7):
        pass
    freeride.end_iteration()
with freeride.exclusive(timeout=0.05):
    print(sorted({name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names - {"__main__"}))
"""


@pytest.mark.parametrize("sidecar", ["unset", "missing", "stale", "silent"])
def test_a_trainer_finishes_and_imports_only_the_standard_library(tmp_path, sidecar):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        if sidecar in ("stale", "silent"):
            listener.bind(str(tmp_path / "s"))
        if sidecar == "silent":
            listener.listen()
        environment = {"FREERIDE_SOCKET": "" if sidecar == "unset" else str(tmp_path / "s")}
        environment["PYTHONPATH"] = os.path.join(os.path.dirname(__file__), "../../sdk")
        done = subprocess.run(
            [sys.executable, "-S", "-c", TRAINER], env=environment, capture_output=True, text=True
        )
    assert (done.returncode, done.stdout) == (0, "['freeride']\n")
    assert ("going on" in done.stderr) == (sidecar != "unset")
