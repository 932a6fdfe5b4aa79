"""What `make release` relies on: one version, and images whose every dependency is pinned."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def copies_of_the_version(root):
    chart = yaml.safe_load((root / "helm/freeride/Chart.yaml").read_text())
    examples = "".join(path.read_text() for path in root.glob("examples/*.yaml"))
    tags = re.findall(r"image: freeride-workloads:(\S+)", examples)
    assert tags
    return {chart["version"], chart["appVersion"], *tags}


def test_the_chart_and_the_examples_have_the_projects_version():
    assert copies_of_the_version(ROOT) == {PROJECT["version"]}, "run `make version`"


def test_make_version_rewrites_every_copy(tmp_path):
    for folder in ("helm", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "pyproject.toml").write_text('[project]\nversion = "12.34.56"\n')
    subprocess.run(["make", "-f", ROOT / "Makefile", "version"], cwd=tmp_path, check=True)
    assert copies_of_the_version(tmp_path) == {"12.34.56"}


def requirements_of(extra):
    for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
        if requirement.name == PROJECT["name"]:
            for nested in requirement.extras:
                yield from requirements_of(nested)
        else:
            yield requirement


def pins_for(python):
    lines = (ROOT / "images/constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    environment = {"python_full_version": f"{python}.0", "sys_platform": "linux"}
    return {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in pins
        if not pin.marker or pin.marker.evaluate(environment)
    }


@pytest.mark.parametrize("python", ["3.11", "3.12"])
@pytest.mark.parametrize("extra", ["operator", "sidecar", "workloads"])
def test_what_an_image_installs_is_pinned_to_a_version_that_the_project_accepts(extra, python):
    pins = pins_for(python)
    for requirement in requirements_of(extra):
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and pin in requirement.specifier, f"{requirement}: run `make constraints`"
