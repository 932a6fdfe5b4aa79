"""Makes local tasks of a file's SideTasks: the same command, variables and indexes, with no image."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from freeride_api import names
from freeride_api.indexes import FailureLimits
from freeride_api.quantity import parse_quantity
from freeride_api.states import Parking, SuspendMode
from freeride_cli.commands import options
from freeride_cli.errors import UserError
from freeride_cli.local.child import search_path
from freeride_cli.local.tasks import Launch, LocalTask, SideSettings
from freeride_cli.manifest import documents, environment, volumes
from freeride_cli.manifest.documents import Fields
from freeride_cli.manifest.volumes import Mount, Places

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
SPEC_FIELDS = (
    "template",
    "completions",
    "parallelism",
    "backoffLimit",
    "backoffLimitPerIndex",
    "maxFailedIndexes",
    "gpuMemory",
    "gpuThreadPercent",
    "priority",
    "pauseTimeout",
    "suspendMode",
    "parking",
    "checkpoint",
)
_CLUSTER_FIELDS = ("jobSelector", "fallback", "suspend", "activeDeadlineSeconds", "ttlSecondsAfterFinished")
_CHECKPOINT_FIELDS = ("path", "interval", "grace", "resumeChanged")
_CONTAINER_FIELDS = ("name", "image", "command", "args", "workingDir", "env", "envFrom", "volumeMounts")


@dataclass(frozen=True)
class Manifest:
    """A SideTask, with what stands for its volumes."""

    task: LocalTask
    mounts: Sequence[Mount]


def read(path: Path, settings: SideSettings, places: Places) -> list[Manifest]:
    """It writes nothing. `settings` hold where the manifest is silent, but their checkpoint folder always."""
    found = documents.read(path)
    tasks = [each for each in found if each.values.get("kind") == names.TASK_KIND]
    if not tasks:
        raise UserError(f"--side-file {path}: it has no object of kind {names.TASK_KIND}")
    return [_manifest(task, found, settings, places) for task in tasks]


def _manifest(task: Fields, others: Sequence[Fields], settings: SideSettings, places: Places) -> Manifest:
    task.others(("apiVersion", "kind", "metadata", "spec", "status"))
    if not _NAME.fullmatch(name := task.child("metadata").text("name")):
        task.refuse("metadata.name", "must be at most 63 lowercase letters, digits, dots and hyphens")
    task = Fields(task.values, f"{task.source}: {name}")
    spec = task.child("spec")
    for field in spec.others((*SPEC_FIELDS, *_CLUSTER_FIELDS)):
        spec.refuse(field, f"is not a field; those used here are {', '.join(SPEC_FIELDS)}")
    unused = [f"spec.{field}" for field in spec.others(SPEC_FIELDS)]
    unused += [f"spec.checkpoint.{field}" for field in spec.child("checkpoint").others(_CHECKPOINT_FIELDS)]
    pod = spec.child("template").child("spec")
    pod.others(("containers", "initContainers", "volumes"))
    if not pod.children("containers"):
        pod.refuse("containers", "is missing")
    container, *rest = pod.children("containers")
    container.others((*_CONTAINER_FIELDS, "resources", "imagePullPolicy"))
    _check_unused(container)
    unused += [f"the container {each.text('name')}" for each in (*pod.children("initContainers"), *rest)]
    if not container.texts("command"):
        container.refuse("command", "is missing, and no image is run here to supply one; name the program")
    mounts = volumes.mounts_of(name, pod, container, others, places)
    launch = partial(_launch, task, container, others, mounts)
    first, limits = launch(0), _limits(spec)
    _check_program(container, first, mounts)
    if "workingDir" in container and first.working_dir is None:
        unused.append(f"workingDir, since there is no {container.text('workingDir')}")
    notes = [f"{mount.mount_path} is {mount.root / mount.sub_path} here" for mount in mounts]
    notes += [f"not used on one machine: {', '.join(unused)}"] if unused else []
    saved = spec.child("checkpoint").text("path", "")
    if saved and not settings.checkpoint_dir and volumes.relocate(saved, mounts, index=0) == saved:
        notes.append(f"checkpoint.path is this machine's own {saved}; on a cluster it must be on a volume")
    work = first.words, first.environment, limits.completions, mounts
    local = LocalTask(
        name,
        shlex.join(first.words),
        launch,
        _settings(spec, settings, mounts),
        limits,
        spec.number("parallelism", 1, 1024) or 1,
        log_dir=places.side_dir / "logs" / name,
        digest=hashlib.sha256(ascii(work).encode()).hexdigest()[:16],
        notes=notes,
    )
    return Manifest(local, mounts)


def _launch(
    task: Fields, container: Fields, others: Sequence[Fields], mounts: Sequence[Mount], index: int
) -> Launch:
    variables = environment.variables_of(container, others, environment.pod_fields(task, index), index)
    mounts = [replace(mount, sub_path=environment.expand(mount.sub_path, variables)) for mount in mounts]
    local = partial(volumes.relocate, mounts=mounts, index=index)
    words = [
        environment.expand(word, variables) for word in container.texts("command") + container.texts("args")
    ]
    folders = [mount.path(index) for mount in mounts if not mount.files]
    working_dir = local(given := container.text("workingDir", ""))
    if working_dir != given:
        folders.append(Path(working_dir))
    return Launch(
        list(map(local, words)),
        {name: local(value) for name, value in variables.items()},
        Path(working_dir) if working_dir != given or os.path.isdir(given) else None,
        [folder for folder in folders if not folder.exists()],
    )


def _check_unused(container: Fields) -> None:
    """What has no effect here, but would have the cluster refuse the manifest."""
    container.choice("imagePullPolicy", ("Always", "IfNotPresent", "Never"))
    container.child("resources").others(("limits", "requests"))
    for amounts in map(container.child("resources").child, ("limits", "requests")):
        for name, amount in amounts.values.items():
            if name == names.NVIDIA_RESOURCE:
                amounts.refuse(name, "would ask for a whole GPU; remove it, and set spec.gpuMemory")
            try:
                parse_quantity(amount)
            except ValueError as error:
                amounts.refuse(name, f"is wrong: {error}")


def _check_program(container: Fields, launch: Launch, mounts: Sequence[Mount]) -> None:
    program = launch.words[0]
    path = str(Path(launch.working_dir or "", program).absolute()) if "/" in program else program
    is_written = any(path == str(mount.root / name) for mount in mounts for name in mount.files)
    if not is_written and not shutil.which(path, path=launch.environment.get("PATH", search_path())):
        container.refuse("command", f"starts {program!r}, which this machine lacks; no image is run here")


def _limits(spec: Fields) -> FailureLimits:
    completions = spec.number("completions", 1, 100_000) or 1
    limit, per_index = (spec.number(name, 0, 1_000_000) for name in ("backoffLimit", "backoffLimitPerIndex"))
    most_failed = spec.number("maxFailedIndexes", 0, 100_000)
    if most_failed is not None and per_index is None:
        spec.refuse("maxFailedIndexes", "needs backoffLimitPerIndex")
    return FailureLimits(completions, limit, per_index, most_failed)


def _settings(spec: Fields, settings: SideSettings, mounts: Sequence[Mount]) -> SideSettings:
    checkpoint = spec.child("checkpoint")
    mode, parking = spec.choice("suspendMode", tuple(SuspendMode)), spec.choice("parking", tuple(Parking))
    given: dict[str, Any] = {
        "memory_bytes": spec.parsed("gpuMemory", partial(options.memory_bytes, may_be_zero=False)),
        "thread_percent": spec.number("gpuThreadPercent", 1, 100),
        "priority": spec.number("priority", -1_000_000, 1_000_000),
        "pause_timeout_seconds": spec.parsed("pauseTimeout", partial(options.seconds, least=0.001)),
        "suspend_mode": mode and SuspendMode(mode),
        "parks": parking and parking != Parking.NEVER,
        "interval_seconds": checkpoint.parsed("interval", partial(options.seconds, least=0.001)),
        "grace_seconds": checkpoint.parsed("grace", options.seconds),
        "resume_changed": checkpoint.flag("resumeChanged") or None,
    }
    if "checkpoint" in spec and settings.checkpoint_dir is None:
        given["checkpoint_dir"] = Path(volumes.relocate(checkpoint.text("path"), mounts, index=0))
    return replace(settings, **{name: value for name, value in given.items() if value is not None})
