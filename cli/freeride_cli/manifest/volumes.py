"""Folders of this machine in the place of a pod's volumes."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from freeride_cli.errors import UserError
from freeride_cli.manifest import stored
from freeride_cli.manifest.documents import Fields

_STORED = {"configMap": ("ConfigMap", "name"), "secret": ("Secret", "secretName")}


@dataclass(frozen=True)
class Mount:
    """What stands for one of the container's `volumeMounts`."""

    volume: str
    mount_path: str
    root: Path  # the volume's
    sub_path: str = ""
    per_index: bool = False  # as an emptyDir is one pod's
    files: Mapping[str, bytes] = field(default_factory=dict)  # to write under `root`

    def path(self, index: int) -> Path:
        return self.root / (str(index) if self.per_index else "") / self.sub_path

    def write_files(self) -> None:
        """Only their owner may read them, since they may be a Secret's."""
        for name, content in self.files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            with open(self.root / name, "wb", opener=lambda path, flags: os.open(path, flags, 0o700)) as file:
                file.write(content)


@dataclass(frozen=True)
class Places:
    """Where a local run keeps what its manifests' tasks leave."""

    side_dir: Path
    volumes: Mapping[str, Path]  # the user's own choices, by the volume's name


def mounts_of(
    task: str, pod: Fields, container: Fields, documents: Collection[Fields], places: Places
) -> list[Mount]:
    volumes = {each.text("name"): each for each in pod.children("volumes")}
    for volume in volumes.values():
        volume.others(("name", "hostPath", "persistentVolumeClaim", "emptyDir", *_STORED))
        volume.child("persistentVolumeClaim").others(("claimName", "readOnly"))
    mounts = []
    for each in container.children("volumeMounts"):
        each.others(("name", "mountPath", "subPath", "subPathExpr", "readOnly"))
        name, mount_path = each.text("name"), each.text("mountPath").rstrip("/")
        if name not in volumes:
            each.refuse("name", f"is {name!r}, which is not among the pod's volumes")
        if not mount_path.startswith("/"):
            each.refuse("mountPath", "must be an absolute path, other than /")
        volume, files, per_index = volumes[name], {}, False
        if name in places.volumes:
            root = places.volumes[name]
        elif "hostPath" in volume:
            root = Path(volume.child("hostPath").text("path"))
        elif "persistentVolumeClaim" in volume:
            root = places.side_dir / "volumes" / _inner(volume.child("persistentVolumeClaim"), "claimName")
        elif "emptyDir" in volume and os.path.isdir(mount_path):  # as /tmp and /dev/shm are
            continue
        else:
            root, per_index = places.side_dir / "pods" / task / _inner(volume, "name"), "emptyDir" in volume
            files = _files(volume, documents)
        sub_path = _inner(each, "subPath", "") or _inner(each, "subPathExpr", "")
        mounts.append(Mount(name, mount_path, root.absolute(), sub_path, per_index, files))
    return mounts


def relocate(text: str, mounts: Collection[Mount], index: int) -> str:
    """`text`, with each path into a mount leading to its folder."""
    paths = {mount.mount_path: str(mount.path(index)) for mount in mounts}
    if not paths:
        return text
    longest_first = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))

    def local(match: re.Match[str]) -> str:
        path = paths[match[0]]
        if len(text.split()) > 1 and shlex.quote(path) != path:  # it may be a script, which would split it
            raise UserError(
                f"{path} cannot stand for {match[0]} in a script; use a plainer --side-dir or --volume"
            )
        return path

    return re.sub(rf"(?:(?<![\w./~-])|(?<=://))(?:{longest_first})(?![\w.-])", local, text)


def _files(volume: Fields, documents: Collection[Fields]) -> dict[str, bytes]:
    for source, (kind, key) in _STORED.items():
        if source not in volume:
            continue
        reference = volume.child(source)
        files = stored.contents(documents, kind, reference.text(key))
        if files is None and not reference.flag("optional"):
            remedy = f"add it, or give a folder with --volume {volume.text('name')}=FOLDER"
            reference.refuse(key, f"names a {kind} that is not in this file; {remedy}")
        files = files or {}
        if items := reference.children("items"):
            return {
                _inner(each, "path"): files[each.text("key")] for each in items if each.text("key") in files
            }
        if any("/" in name or name in ("", ".", "..") for name in files):
            reference.refuse(key, f"names a {kind} with a key that is no file's name")
        return files
    return {}


def _inner(fields: Fields, name: str, default: str | None = None) -> str:
    path = PurePosixPath(text := fields.text(name, default))
    if path.is_absolute() or ".." in path.parts:
        fields.refuse(name, "must be a relative path, without ..")
    return text
