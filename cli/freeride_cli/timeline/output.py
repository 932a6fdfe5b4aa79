"""Writes a timeline's files."""

from pathlib import Path

from freeride_cli.errors import UserError
from freeride_cli.timeline import page, trace
from freeride_cli.timeline.model import Timeline


def write(timeline: Timeline, page_path: Path | None, trace_path: Path | None) -> None:
    for path, render in ((page_path, page.render), (trace_path, trace.render)):
        if path is not None:
            try:
                path.write_text(render(timeline), encoding="utf-8")
            except OSError as error:
                raise UserError(f"cannot write {path}: {error.strerror}") from None
