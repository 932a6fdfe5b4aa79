import pytest

from freeride_sidecar.cluster.cgroups import (
    container_cgroup,
    freezer_name,
    is_in_container,
    pod_of_process,
    pod_uid,
)

UID = "0a1b2c3d-1111-4222-8333-444455556666"
OTHER = "ffffffff-1111-4222-8333-444455556666"
SLICE = UID.replace("-", "_")
ID = "ab12" * 16
LAYOUTS = {
    "cgroupfs": f"kubepods/burstable/pod{UID}/{ID}",
    "cgroupfs, guaranteed": f"kubepods/pod{UID}/{ID}",
    "cgroupfs, CRI-O": f"kubepods/besteffort/pod{UID}/crio-{ID}",
    "systemd": f"kubepods.slice/kubepods-pod{SLICE}.slice/cri-containerd-{ID}.scope",
    "systemd, CRI-O": f"kubepods-burstable.slice/kubepods-burstable-pod{SLICE}.slice/crio-{ID}.scope",
    "kind": f"kubelet-kubepods.slice/kubelet-kubepods-pod{SLICE}.slice/cri-containerd-{ID}.scope",
}
each_layout = pytest.mark.parametrize("path", LAYOUTS.values(), ids=LAYOUTS)


def make(directory, file):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / file).touch()
    return directory


@each_layout
def test_a_process_is_traced_to_its_pod_under_v2_and_v1(tmp_path, path):
    for pid, lines in {
        1: f"0::/{path}\n",
        2: f"7:cpu,cpuacct:/\n6:freezer:/{path}\n0::/system.slice\n",
        3: f"6:freezer:/\n0::/{path}\n",
    }.items():
        (make(tmp_path / str(pid), "cgroup") / "cgroup").write_text(lines)
        assert pod_of_process(pid, tmp_path) == UID
        assert [is_in_container(f"cri://{each}", pid, tmp_path) for each in (ID, ID[::-1])] == [True, False]


def test_a_process_that_has_gone_or_is_in_no_pod_has_no_owner(tmp_path):
    (make(tmp_path / "1", "cgroup") / "cgroup").write_text("0::/system.slice/sshd.service\n")
    assert (pod_of_process(1, tmp_path), pod_of_process(2, tmp_path)) == (None, None)


def test_a_container_cannot_pass_for_another_pod_by_naming_a_child_cgroup():
    assert pod_uid(f"/kubepods/pod{UID}/{ID}/kubepods/pod{OTHER}/{ID}") == UID


@pytest.mark.parametrize("separator", [b"\r", b"\x0b", b"\x1c", b"\xff"])
def test_no_byte_in_a_child_cgroups_name_starts_a_new_line(tmp_path, separator):
    line = f"0::/kubepods/pod{UID}/{ID}/a".encode() + separator + f"0::/pod{OTHER}\n".encode()
    (make(tmp_path / "1", "cgroup") / "cgroup").write_bytes(line)
    assert pod_of_process(1, tmp_path) == UID


@each_layout
@pytest.mark.parametrize(
    ("mount", "switch", "name"),
    [(".", "cgroup.freeze", "cgroup-v2"), ("freezer", "freezer.state", "cgroup-v1")],
)
def test_the_containers_own_cgroup_is_found(tmp_path, path, mount, switch, name):
    expected = make(tmp_path / mount / path, switch)
    for sibling in (f"crio-conmon-{ID}.scope", "cd34" * 16):
        make(expected.parent / sibling, switch)
    if mount == ".":
        make(tmp_path, "cgroup.controllers")

    assert container_cgroup(tmp_path, UID, f"runtime://{ID}") == expected
    assert container_cgroup(tmp_path, OTHER, f"runtime://{ID}") is None
    assert freezer_name(tmp_path) == name


def test_with_both_hierarchies_v2_is_chosen_only_if_the_container_is_in_it(tmp_path):
    v1 = make(tmp_path / "freezer" / LAYOUTS["cgroupfs"], "freezer.state")
    make(tmp_path / "unified", "cgroup.controllers")
    assert container_cgroup(tmp_path, UID, ID) == v1

    v2 = make(tmp_path / "unified" / LAYOUTS["cgroupfs"], "cgroup.freeze")
    assert container_cgroup(tmp_path, UID, ID) == v2
