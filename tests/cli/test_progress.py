"""What `freeride run` says of a task's progress, and where it writes that."""

import contextlib
import os
import random
import re
import termios
from types import SimpleNamespace

import pytest

from freeride_api.indexes import FailureLimits
from freeride_cli.local import progress, relay
from freeride_cli.local.sweep import Attempt, Sweep
from freeride_cli.local.tasks import LocalTask, SideSettings
from tests.waiting import until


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
def notices_to(descriptor):
    """Gives a function that writes one line of ours."""
    ours = os.dup(descriptor)
    notices = relay._Notices(ours)
    try:
        yield lambda line: os.write(ours, line + b"\n"), notices
    finally:
        notices.close()
        os.close(ours)


def test_in_a_file_a_line_waits_for_the_end_of_the_trainers_but_not_of_its_bar(tmp_path):
    path = tmp_path / "log"
    with open(path, "wb", buffering=0) as log, notices_to(log.fileno()) as (say, notices):
        log.write(b"loss ")
        say(b"one")
        until(lambda: notices._held)
        log.write(b"0.5\n")
        until(lambda: b"one" in path.read_bytes())
        log.write(b"\r 10%|#  |")
        say(b"two")
        until(lambda: b"two" in path.read_bytes())
        log.write(b"the end")
        say(b"three")
    assert path.read_bytes() == b"loss 0.5\none\n\r 10%|#  |\ntwo\nthe end\nthree\n"


def screen_of(output, width):
    """The rows of a terminal, as ECMA-48 defines the few controls that are used."""
    rows, row, column = [""], 0, 0
    for token in re.findall(r"\x1b\[\d*.|\x1b.|.", output, re.DOTALL):
        if token in ("\n", "\x1bD"):
            row += 1
        elif token == "\r":
            column = 0
        elif token == "\x1b7":
            saved = row, column
        elif token == "\x1b8":
            row, column = saved
        elif len(token) > 1:
            count = int(token[2:-1] or 0)
            rows[row:row] = [""] * count * (token[-1] == "L")
            row += count * {"A": -1, "B": 1}.get(token[-1], 0)
        else:
            row, column = (row + 1, 0) if column == width else (row, column)
            rows[row], column = rows[row].ljust(column)[:column] + token + rows[row][column + 1 :], column + 1
        rows += [""] * (row + 1 - len(rows))
    return [row for row in rows if row]


def test_on_a_terminal_a_line_goes_above_the_one_that_the_trainer_is_writing(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (24, 10))
    os.write(slave, b"epoch 1\nloss ")
    with notices_to(slave) as (say, _):
        say(b"job: 50%, step 5")
        say(b"0123456789")
    os.write(slave, b"0.5\n")
    output = b""
    while not output.endswith(b"0.5\r\n"):
        output += os.read(master, 4096)
    for descriptor in (master, slave):
        os.close(descriptor)
    assert screen_of(output.decode(), 10) == ["epoch 1", "job: 50%, ", "step 5", "0123456789", "loss 0.5"]
