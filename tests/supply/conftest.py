import shutil
import subprocess
import venv
from pathlib import Path

import pytest

import freeride
from freeride_auto_attach import loader
from freeride_auto_attach.build import build


@pytest.fixture(scope="session")
def cc(tmp_path_factory):
    """Compiles C source, and returns the file."""
    if shutil.which("cc") is None:
        pytest.skip("the loader needs a C compiler")

    def compile_to(name, source, *flags, compiler="cc"):
        target = tmp_path_factory.mktemp("c") / name
        subprocess.run([compiler, "-xc", "-", "-o", target, *flags], input=source, text=True, check=True)
        return target

    return compile_to


@pytest.fixture(scope="session")
def library(tmp_path_factory, cc):
    """The loader, freshly built, in a copy of the SDK that has no observer and one package too many."""
    root = tmp_path_factory.mktemp("supplied")
    for package in ("freeride", "freeride_auto_attach"):
        source = Path(freeride.__file__).parents[1] / package
        shutil.copytree(source, root / package, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    (root / "not_the_sdk.py").touch()
    build(root / "freeride_auto_attach" / loader.LIBRARY_NAME)
    return root / "freeride_auto_attach" / loader.LIBRARY_NAME


@pytest.fixture
def bare_python(tmp_path):
    """Of a virtual environment with nothing in it."""
    venv.create(tmp_path / "venv", symlinks=True)
    return tmp_path / "venv/bin/python"
