"""Several runs of `freeride run` with one checkpoint folder."""

import subprocess

import pytest

from tests.cli.test_run import RUN, python
from tests.sidecar import programs
from tests.waiting import until

# From item 10 on it is slow, for as long as there is a file `wait`.
ITEMS = """
import os, sys, time, freeride
for item in freeride.steps(range(int(sys.argv[2])), resume=True):
    with open("done", "a") as done:
        print(sys.argv[1], item, file=done)
    if item >= 10 and os.path.exists("wait"):
        open("halfway", "w")
        time.sleep(0.02)
"""


def run(folder, side, *options, cut_short=False, stdout=None):
    """The items that this run did, and the words that it showed."""
    for name in ("done", "halfway", "stop", "wait"):
        (folder / name).unlink(missing_ok=True)
    if cut_short:
        (folder / "wait").touch()
    command = [*RUN, "--train", python(programs.TRAINER, folder), "--side", side, "--checkpoint-dir", "ck"]
    said = folder / "said"
    with (
        open(said, "w") as output,
        subprocess.Popen([*command, *options], stdout=stdout, stderr=output, cwd=folder),
    ):
        try:
            until(lambda: (folder / "halfway").exists() or "side-0: " in said.read_text(), seconds=200)
        finally:
            (folder / "stop").touch()
    return (folder / "done").read_text().splitlines(), " ".join(said.read_text().split())


def items(name, numbers):
    return [f"{name} {number}" for number in numbers]


@pytest.mark.slow
@pytest.mark.ci
def test_another_task_starts_afresh_and_the_first_still_resumes(tmp_path):
    first, _ = run(tmp_path, python(ITEMS, "A", 300), cut_short=True)
    done, shown = run(tmp_path, python(ITEMS, "B", 5))
    assert done == items("B", range(5))
    assert "It started afresh: the checkpoint is other work's" in shown
    done, shown = run(tmp_path, python(ITEMS, "A", 300))
    assert first + done == items("A", range(300))
    assert f"It resumed after step {len(first)}, from an earlier run's checkpoint" in shown


@pytest.mark.slow
def test_a_changed_task_resumes_when_asked_and_a_finished_one_runs_again(tmp_path):
    first, _ = run(tmp_path, python(ITEMS, "A", 300), cut_short=True)
    done, shown = run(tmp_path, python(ITEMS, "B", 300), "--resume-changed")
    assert done == items("B", range(len(first), 300))
    assert "from the checkpoint of a task that differs, as asked" in shown
    done, shown = run(tmp_path, python(ITEMS, "B", 300))
    assert done == items("B", range(300))
    assert "It started afresh: its checkpoint is of a run that finished" in shown


@pytest.mark.slow
def test_each_trial_of_a_shell_loop_has_its_own_checkpoint(tmp_path):
    loop = f"for trial in A B; do {python(ITEMS)} $trial 300; done"
    first, _ = run(tmp_path, loop, cut_short=True)
    done, _ = run(tmp_path, loop)
    assert first + done == items("A", range(300)) + items("B", range(300))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["w", "a"])
def test_steps_are_said_to_be_kept_only_if_the_same_redirection_resumes_them(tmp_path, mode):
    side = python(ITEMS + "    print(item)", "A", 300)
    with open(tmp_path / "out", mode) as out:
        first, shown = run(tmp_path, side, cut_short=True, stdout=out)
    assert ("steps are kept" in shown) == (mode == "a")
    assert ("are lost if the next run empties" in shown) == (mode == "w")
    with open(tmp_path / "out", mode) as out:
        done, _ = run(tmp_path, side, stdout=out)
    assert done == items("A", range(len(first) if mode == "a" else 0, 300))
    assert (tmp_path / "out").read_text().split() == list(map(str, range(300)))
