"""What `freeride run` says of a task's progress, and where it writes that."""

import contextlib
import logging
import os
import random
import re
import termios
from types import SimpleNamespace

import pytest

from freeride_api.indexes import FailureLimits
from freeride_cli.local import progress
from freeride_cli.local.sweep import Attempt, Sweep
from freeride_cli.local.tasks import LocalTask, SideSettings


def sweep_of(completions=1, parallelism=1):
    limits = FailureLimits(completions, backoff_limit_per_index=0)
    return Sweep(LocalTask("job", "", None, SideSettings(), limits, parallelism))


def reading(steps, total, **more):
    fields = {"step_seconds": 0.1 if steps else None, "loaded_steps": 0, "parked": None} | more
    return SimpleNamespace(steps=steps, total_steps=total, **fields)


def work(sweep, now, steps, total, **more):
    for side in sweep.open:
        side.message, side.running = "", side.running or Attempt("", None, now)
        side.running.observe(reading(steps, total, **more), now)
    return progress.describe(sweep, now)


def test_a_line_says_what_is_known_and_no_more():
    sweep = sweep_of()
    assert progress.describe(sweep, 0) == ""
    assert work(sweep, 0, 0, 0) == "job: 0 s of bubbles used"
    assert work(sweep, 1, 10, 0) == "job: step 10"
    assert work(sweep, 2, 20, 1000) == "job: 2%, step 20 of 1000"
    assert re.fullmatch(
        r"job: 29%, 1m1[12]s left, step 290 of 1000, parked", work(sweep, 29, 290, 1000, parked=True)
    )
    (side,) = sweep.open
    side.attempts, side.running, side.message = [reading(290, 1000, checkpointed_steps=200)], None, "no room"
    assert progress.describe(sweep, 30) == "job: 20%, step 200 of 1000, waiting: no room"


@pytest.mark.parametrize(("completions", "has_length"), [(1, True), (2, True), (7, True), (14, False)])
def test_the_time_left_is_within_a_fifth_from_a_quarter_of_the_way_on(completions, has_length):
    sweep, draw, estimates, now = sweep_of(completions, 2), random.Random(0), [], 0.0
    while sweep.open:
        now += 1
        for side in list(sweep.open):
            attempt = side.running = side.running or Attempt("", None, now)
            steps = attempt.snapshot.steps if attempt.snapshot else 0
            steps += draw.randrange(5, 16) if now > attempt.started_at + 8 else 0  # after its start-up
            attempt.observe(reading(steps, 3000 * has_length), now)
            if steps >= 3000:
                side.attempts, side.running = [reading(3000, 3000)], None
                sweep.succeed(side, attempt, now)
        if sweep.open and sweep.open == sweep.running and (sweep.fraction_done() or 0) >= 0.25:
            estimates.append((now, sweep.seconds_left(now)))
    assert len(estimates) > 100
    assert all(abs(left - (now - at)) <= max(0.2 * (now - at), 10) for at, left in estimates)


@contextlib.contextmanager
def lines_to(descriptor):
    """Gives a function that shows one line of progress, with `descriptor` as the standard error."""
    saved, sweep = os.dup(2), sweep_of()
    os.dup2(descriptor, 2)
    with open(2, "w", closefd=False) as stream:
        handler, level = logging.StreamHandler(stream), progress.log.level
        progress.log.addHandler(handler)
        progress.log.setLevel(logging.INFO)
        try:
            lines = progress.ProgressLines(1e-9)
            work(sweep, 0, 1, 10)
            lines.show([sweep])
            yield lambda steps: (work(sweep, 0, steps, 10), lines.show([sweep]))
        finally:
            progress.log.removeHandler(handler)
            progress.log.setLevel(level)
            os.dup2(saved, 2)
            os.close(saved)


def test_in_a_file_it_waits_for_the_end_of_the_trainers_line_but_not_of_its_bar(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as log, lines_to(log.fileno()) as show:
        log.write(b"loss ")
        show(2)
        log.write(b"0.5\n")
        show(3)
        show(3)
        log.write(b"\r 10%|#  |")
        show(4)
    assert (
        tmp_path / "log"
    ).read_bytes() == b"loss 0.5\njob: 30%, step 3 of 10\n\r 10%|#  |\njob: 40%, step 4 of 10\n"


def screen_of(output):
    """The rows of a terminal, as ECMA-48 defines the few controls that are used."""
    rows, row, column = [""], 0, 0
    for token in re.findall(r"\x1b\[?.|.", output, re.DOTALL):
        if token in ("\n", "\x1bD", "\x1b[B", "\x1b[A"):
            row += -1 if token == "\x1b[A" else 1
            rows += [""] * (row + 1 - len(rows))
        elif token == "\x1b7":
            saved = row, column
        elif token == "\x1b8":
            row, column = saved
        elif token == "\x1b[L":
            rows.insert(row, "")
        elif token == "\r":
            column = 0
        elif token != "\x1b[m":
            rows[row], column = rows[row].ljust(column)[:column] + token + rows[row][column + 1 :], column + 1
    return [row for row in rows if row]


def test_on_a_terminal_it_goes_above_the_line_that_the_trainer_is_writing(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (24, 21))
    with lines_to(slave) as show:
        os.write(slave, b"epoch 1\nloss ")
        show(5)
        os.write(slave, b"0.5\n")
    output = b""
    while not output.endswith(b"0.5\r\n"):
        output += os.read(master, 4096)
    for descriptor in (master, slave):
        os.close(descriptor)
    assert screen_of(output.decode()) == ["epoch 1", "freeride: job: 50%, ", "step 5 of 10", "loss 0.5"]
