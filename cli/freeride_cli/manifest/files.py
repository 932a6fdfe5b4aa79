"""Reads every `--side-file`, and makes the folders and files that their tasks need."""

import contextlib
import fcntl
import os
from collections.abc import Sequence
from pathlib import Path

from freeride_cli.commands import options
from freeride_cli.errors import UserError
from freeride_cli.local.tasks import LocalTask, SideSettings
from freeride_cli.manifest import side_tasks
from freeride_cli.manifest.volumes import Places


def prepare(
    paths: Sequence[Path], settings: SideSettings, side_dir: Path, volumes: Sequence[str]
) -> list[LocalTask]:
    """Nothing is written until all has been read without an error."""
    places = Places(side_dir, dict(map(_volume, volumes)))
    manifests = [manifest for path in paths for manifest in side_tasks.read(path, settings, places)]
    mounts = [mount for manifest in manifests for mount in manifest.mounts]
    mounted = sorted({mount.volume for mount in mounts})
    for name in places.volumes.keys() - mounted:
        raise UserError(f"--volume {name}: no task mounts it; they mount {', '.join(mounted) or 'none'}")
    for manifest in manifests:
        options.make_writable_folder("--side-dir", manifest.task.log_dir or side_dir)
        _claim(side_dir, manifest.task.name)
    try:
        for mount in mounts:
            mount.write_files()
    except OSError as error:
        raise UserError(
            f"--side-dir: cannot write {error.filename} ({error.strerror}); name another"
        ) from None
    return [manifest.task for manifest in manifests]


def _claim(side_dir: Path, task: str) -> None:
    """Until this process ends. A file system without locks is no reason to stop."""
    with contextlib.suppress(OSError):
        lock = os.open(side_dir / f".{task}.lock", os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"--side-dir: another run has {task} in {side_dir}; wait for it, or name another folder"
            ) from None


def _volume(option: str) -> tuple[str, Path]:
    name, _, folder = option.partition("=")
    if not name or not folder:
        raise UserError(
            f"--volume {option}: write it as NAME=FOLDER, with a name from the manifest's volumes"
        )
    if not (path := Path(folder).expanduser()).is_dir():
        raise UserError(f"--volume {option}: there is no folder {folder}; make it, or name another")
    return name, path
