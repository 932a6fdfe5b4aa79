"""Shows the same report again and again."""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterator

from rich.console import Group, RenderableType
from rich.live import Live

from freeride_api.fields import Json
from freeride_cli.errors import UserError
from freeride_cli.plugin import display


def follow(
    read: Callable[[], Json],
    render: Callable[[Json], RenderableType] | None,
    interval_seconds: float,
    count: int | None,
) -> None:
    """Without `render`, a line of JSON each time."""
    console = display.console()
    on_screen = render is not None and console.is_terminal and count is None
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        live = (
            stack.enter_context(Live(console=console, screen=True, auto_refresh=False)) if on_screen else None
        )
        for report, problem in itertools.islice(_readings(read, interval_seconds), count):
            if render is None:
                print(json.dumps({"error": problem} if problem else report), flush=True)
                continue
            heading = f"{time.strftime('%X')}  {f'out of date: {problem}' if problem else ''}"
            frame = Group(display.text(heading, "red" if problem else "dim"), render(report))
            if live:
                live.update(frame, refresh=True)
            else:
                console.print(frame, "")


def _readings(read: Callable[[], Json], interval_seconds: float) -> Iterator[tuple[Json, str]]:
    """Only the first reading must succeed. After one that fails comes the last report, with the error."""
    report, problem = read(), ""
    while True:
        yield report, problem
        time.sleep(interval_seconds)
        try:
            report, problem = read(), ""
        except UserError as error:
            problem = str(error)
