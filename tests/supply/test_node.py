"""What the link gives a trainer, whatever has befallen the node's copy of the SDK."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from freeride import gate
from freeride_sidecar.cluster.resources import link_resource
from freeride_sidecar.cluster.supply import Supply
from tests.mounts import tmpfs

SOCKET = "/var/run/freeride"


@pytest.fixture(scope="module")
def source(library, cc, tmp_path_factory):
    root = shutil.copytree(library.parents[1], tmp_path_factory.mktemp("release") / "packages")
    shutil.copy(cc(gate.OBSERVER_NAME, "", "-shared"), root / "freeride/gate")
    return root


def given(supply):
    """The mounts' folders on the node, by their paths in the container; and the variables."""
    link = link_resource(supply)
    allocation = link.allocate(["0"])
    assert link.check is None, "a check could fail"
    assert all(mount.read_only for mount in allocation.mounts)
    mounts = {mount.container_path: Path(mount.host_path) for mount in allocation.mounts}
    return mounts, dict(allocation.environment)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_is_copy(folder, source):
    """Perhaps of only some files."""
    assert contents(folder) and contents(folder).items() <= contents(source).items()


def test_a_python_has_the_sdk_and_the_observer_from_what_the_link_gives(source, tmp_path, bare_python):
    mounts, variables = given(Supply(tmp_path, source))
    assert (mounts.keys(), variables.keys()) == ({SOCKET, "/.freeride"}, {"LD_AUDIT"})
    folder = mounts["/.freeride"]
    variables = {"LD_AUDIT": variables["LD_AUDIT"].replace("/.freeride", str(folder), 1)}
    variables |= {"FREERIDE_AUTO_ATTACH": "1", "FREERIDE_WAITS": "All"}
    code = "import freeride; print(freeride.__file__, open('/proc/self/maps').read())"

    printed = subprocess.check_output([bare_python, "-B", "-c", code], env=variables, text=True)

    assert printed.startswith(f"{folder}/freeride/__init__.py")
    assert f"{folder}/freeride/gate/{gate.OBSERVER_NAME}" in printed


def test_any_user_can_read_it_and_none_but_its_owner_change_it(source, tmp_path):
    earlier = os.umask(0o077)
    try:
        folder = given(Supply(tmp_path, source))[0]["/.freeride"]
    finally:
        os.umask(earlier)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in (folder, *folder.rglob("*"))}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_what_is_missing_or_cut_short_is_written_again_before_a_trainer_gets_it(source, tmp_path):
    supply = Supply(tmp_path, source)
    folder = given(supply)[0]["/.freeride"]
    whole = contents(folder)
    shutil.rmtree(folder / "freeride/trainers")
    for library in folder.rglob("*.so"):
        os.truncate(library, 1000)

    assert (given(supply)[0]["/.freeride"], contents(folder)) == (folder, whole)


def test_neither_a_restart_nor_an_upgrade_touches_a_running_trainers_files(source, tmp_path):
    def stamps():
        return {path: path.stat().st_ctime_ns for path in (folder, *folder.rglob("*"))}

    folder = given(Supply(tmp_path, source))[0]["/.freeride"]
    before = stamps()
    upgraded = shutil.copytree(source, tmp_path / "upgraded")
    (upgraded / "freeride/wire.py").write_text("VERSION = 2")

    assert given(Supply(tmp_path, source))[0]["/.freeride"] == folder
    assert given(Supply(tmp_path, upgraded))[0]["/.freeride"] != folder
    assert stamps() == before


def test_the_link_and_the_sidecar_may_write_it_at_once(source, tmp_path):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(given, [Supply(tmp_path, source), Supply(tmp_path, source)])
    assert first == second
    assert_is_copy(first[0]["/.freeride"], source)


def test_while_the_disk_is_full_a_trainer_gets_only_the_socket_and_no_file_is_left_in_part(source, tmp_path):
    with tmpfs(tmp_path, "size=100k") as small:
        supply = Supply(small, source)

        assert given(supply) == ({SOCKET: Path(SOCKET)}, {})
        assert "No space left on device); set the chart's nvidia.gateDir" in supply.limit
        assert_is_copy(next(small.iterdir()), source)
        assert not list(small.rglob("*.so"))


def test_an_image_without_the_libraries_gives_only_the_socket_and_says_so(library, tmp_path):
    supply = Supply(tmp_path, library.parents[1])
    assert (given(supply), "make images" in supply.limit) == (({SOCKET: Path(SOCKET)}, {}), True)
