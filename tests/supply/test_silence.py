import shutil
import subprocess
import sys

import pytest

from freeride_api.states import Waits
from freeride_sidecar.host.silence import Silence

WAITS = "print(flush=True); input()"
C_WAITS = '#include <unistd.h>\nint main(void) { char c; write(1, "\\n", 1); read(0, &c, 1); }'


@pytest.fixture
def cause(library):
    def of(*command, waits=Waits.PIPELINE, **variables):
        environment = {"FREERIDE_AUTO_ATTACH": "1", "LD_AUDIT": library} | variables
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ran:
            ran.stdout.readline()
            found = Silence(lambda pid: pid == ran.pid).cause(waits)
            ran.communicate(b"\n")
        return found

    return of


def test_nothing_is_said_against_a_python_that_has_the_hook(cause):
    assert cause(sys.executable, "-u", "-c", WAITS, "-I") == ""


def test_each_obstacle_is_named(cause, cc):
    assert "runs with -I" in cause(sys.executable, "-X", "utf8", "-uI", "-c", WAITS)
    assert "LD_AUDIT" in cause(sys.executable, "-c", WAITS, LD_AUDIT="")
    assert "without the observer" in cause(sys.executable, "-c", WAITS, waits=Waits.ALL)
    assert "train is linked statically" in cause(cc("train", C_WAITS, "-static"))
    assert "train is not Python" in cause(cc("train", C_WAITS))
    assert "its Python is 3.9" in cause(cc("python3.9", C_WAITS))


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-gcc")
def test_musl_is_named(cause, cc):
    assert "train uses musl" in cause(cc("train", C_WAITS, compiler="musl-gcc"))
