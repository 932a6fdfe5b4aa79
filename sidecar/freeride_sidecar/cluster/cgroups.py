"""From processes to pods, and from containers to their cgroups."""

import os
import re
from pathlib import Path

from freeride_sidecar.host.cgroup import mounts, paths_of

# cgroupfs: .../pod<uid>/<id>
# systemd: .../kubepods-burstable-pod<uid, with _ for ->.slice/<runtime>-<id>.scope
_POD = re.compile(r"(?:^|[/-])pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})(?:\.slice)?(?=[/:]|$)")


def pod_uid(cgroup_path: str) -> str | None:
    """The outermost pod in a path: a container may give its own child cgroups any name."""
    match = _POD.search(cgroup_path)
    return match[1].replace("_", "-") if match else None


def pod_of_process(pid: int, proc: Path = Path("/proc")) -> str | None:
    try:
        paths = paths_of(pid, proc)
    except OSError:
        return None
    # A runtime that sees a v1 freezer puts pods in it. One that sees only v2 leaves them at its root.
    return pod_uid(paths.get(1, "")) or pod_uid(paths.get(2, ""))


def is_in_container(container_id: str, pid: int, proc: Path = Path("/proc")) -> bool:
    try:
        return any(_bare(container_id) in path for path in paths_of(pid, proc).values())
    except OSError:
        return False


def _bare(container_id: str) -> str:
    return container_id.rpartition("://")[2]


def freezer_name(root: Path) -> str:
    """The freezer that containers will be found in, or nothing if there is none."""
    if (mounts(root)[2] / "cgroup.controllers").exists():
        return "cgroup-v2"
    return "cgroup-v1" if (root / "freezer").is_dir() else ""


def container_cgroup(root: Path, uid: str, container_id: str) -> Path | None:
    """The directory that freezes this container, or None if it has none (any more)."""
    # CRI-O keeps its monitor in a sibling, crio-conmon-<id>.scope.
    name = re.compile(rf"(?:[a-z-]+(?<!conmon)-)?{re.escape(_bare(container_id))}(?:\.scope)?")
    for hierarchy in mounts(root).values():
        for directory, children, _ in os.walk(hierarchy):
            found = pod_uid(os.path.relpath(directory, hierarchy))
            if found is None:
                continue
            if found == uid:
                for child in filter(name.fullmatch, children):
                    path = Path(directory, child)
                    if (path / "cgroup.freeze").exists() or (path / "freezer.state").exists():
                        return path
            children.clear()
    return None
