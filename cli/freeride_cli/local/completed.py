"""The indexes that a sweep has done, kept beside its checkpoints so that a later run does only the rest."""

import json
import logging
from collections.abc import Set
from pathlib import Path

from freeride_api.indexes import format_indexes, parse_indexes
from freeride_cli.local.tasks import LocalTask

log = logging.getLogger(__name__)


def read(task: LocalTask) -> set[int]:
    """Those of another manifest count only with `resume_changed`, as its checkpoints do."""
    if (path := _path(task)) is None or not path.exists():
        return set()
    try:
        record = json.loads(path.read_text())
        is_own = record["digest"] == task.digest or task.settings.resume_changed
        done = (
            parse_indexes(record["indexes"]) if is_own and record["of"] == task.limits.completions else set()
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        log.warning("%s: every index runs again, since %s cannot be read (%r)", task.name, path, error)
        return set()
    if done:
        said = "%s: an earlier run did indexes %s; to do them again, remove %s"
        log.info(said, task.name, format_indexes(done), path)
    return done


def write(task: LocalTask, done: Set[int]) -> None:
    """A complete sweep leaves none, and so starts afresh like any finished task."""
    if (path := _path(task)) is None:
        return
    record = {"digest": task.digest, "of": task.limits.completions, "indexes": format_indexes(done)}
    try:
        if len(done) < task.limits.completions:
            path.with_suffix(".new").write_text(json.dumps(record))
            path.with_suffix(".new").replace(path)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        log.warning(
            "%s: cannot write %s (%s), so a later run repeats its indexes", task.name, path, error.strerror
        )


def _path(task: LocalTask) -> Path | None:
    return (
        task.checkpoint_dir / "completed.json"
        if task.checkpoint_dir and task.limits.completions > 1
        else None
    )
