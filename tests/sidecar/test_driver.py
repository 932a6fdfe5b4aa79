"""Finding a node's driver, in folders laid out as each installer leaves them."""

import os
import subprocess

import pytest

from freeride_sidecar.host import driver

CONTROL = "nvidia-cuda-mps-control"


@pytest.fixture
def node(tmp_path, monkeypatch):
    for variable in ("PATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(variable, os.environ.get(variable, ""))
    for folder in ("node", "dev", "copies"):
        (tmp_path / folder).mkdir()
    return tmp_path / "node"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def install(node, version, libraries="usr/lib64", programs="usr/bin"):
    write(node / "sys/module/nvidia/version", f"{version}\n")
    for name in (f"libnvidia-ml.so.{version}", f"libcuda.so.{version}", "libc.so.6"):
        write(node / libraries / name)
    write(node / programs / CONTROL, f"#!/bin/sh\necho {version}\n")


def control_says():
    return subprocess.run([CONTROL], capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize(
    ("libraries", "programs"),
    [
        pytest.param(
            "run/nvidia/driver/usr/lib/x86_64-linux-gnu", "run/nvidia/driver/usr/bin", id="operator"
        ),
        pytest.param("usr/lib/x86_64-linux-gnu/nvidia/current", "usr/bin", id="debian"),
        pytest.param("usr/lib/aarch64-linux-gnu", "usr/bin", id="ubuntu"),
        pytest.param("usr/lib64", "usr/bin", id="red hat"),
        pytest.param("home/kubernetes/bin/nvidia/lib64", "home/kubernetes/bin/nvidia/bin", id="gke"),
        pytest.param("usr/lib/nvidia/tesla", "usr/libexec/nvidia/tesla/bin", id="bottlerocket"),
    ],
)
def test_children_get_the_drivers_files_and_not_the_nodes_libc(node, libraries, programs):
    install(node, "580.65.06", libraries, programs)

    assert driver.adopt(node=node, dev=node.with_name("dev")).libraries == node / libraries

    assert control_says() == "580.65.06"
    offered = os.listdir(os.environ["LD_LIBRARY_PATH"].split(":")[0])
    assert {"libcuda.so.1", "libnvidia-ml.so.1"} < set(offered)
    assert "libc.so.6" not in offered


def test_after_an_upgrade_the_loaded_modules_libraries_count_and_not_those_left_beside_them(node):
    for version in ("550.1.1", "580.2.2", "570.3.3"):
        install(node, version)
        driver.adopt(node=node, dev=node.with_name("dev"))

        link = node.with_name("dev") / "driver-links/libcuda.so.1"
        assert link.readlink().name == f"libcuda.so.{version}"


def test_a_driver_elsewhere_is_found_by_the_charts_value_or_the_loaders_cache(node):
    install(node, "580.65.06", "opt/nvidia/usr/lib", "opt/nvidia/usr/bin")
    assert driver.find(node=node) is None
    assert driver.find("/opt/nvidia", node).root == node / "opt/nvidia"

    write(node / "etc/ld.so.cache", "cache\0/lib/libz.so.1\0/opt/nvidia/usr/lib/libnvidia-ml.so.1\0")
    assert driver.find(node=node).libraries == node / "opt/nvidia/usr/lib"


def test_copies_of_mps_outlast_the_nodes_files_and_any_user_may_run_them(node):
    dev, copies = node.with_name("dev"), node.with_name("copies")
    install(node, "535.261.03")
    driver.copy_mps(driver.adopt(node=node, dev=dev), copies)
    write(node / "usr/bin" / CONTROL, "#!/bin/sh\necho the node's\n")
    driver.adopt(node=node, dev=dev)

    assert control_says() == "535.261.03"
    assert all(path.stat().st_mode & 0o005 == 0o005 for path in copies.rglob("*"))
