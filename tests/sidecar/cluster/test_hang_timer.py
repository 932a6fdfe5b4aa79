import signal
import subprocess
import sys

PROGRAM = """
import os, signal
from freeride_sidecar.cluster.hang_timer import arm
arm(1)
os.kill(os.getpid(), signal.SIGSTOP)
"""


def test_a_stopped_process_is_killed():
    assert subprocess.run([sys.executable, "-c", PROGRAM], timeout=120).returncode == -signal.SIGKILL
