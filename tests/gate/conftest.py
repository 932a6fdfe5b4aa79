import shutil
import subprocess
from pathlib import Path

import pytest

from freeride.gate import LIBRARY_NAME
from freeride.gate.build import build
from tests.gate.rig import Rig


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """A folder with the gate and the observer, freshly built, and the stand-in driver."""
    if shutil.which("cc") is None:
        pytest.skip("the launch gate needs a C compiler")
    folder = tmp_path_factory.mktemp("libraries")
    build(folder)
    (folder / LIBRARY_NAME).rename(folder / "gate.so")
    source = Path(__file__).with_name("stand_in_driver.c")
    link = "-Wl,-Bsymbolic,-soname,libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", link, "-o", folder / "libcuda.so.1", source], check=True)
    return folder


@pytest.fixture
def rig(tmp_path, libraries):
    rig = Rig(tmp_path, libraries)
    yield rig
    for process in rig.processes:
        process.kill()
        process.wait()
    rig.keeper.close()
