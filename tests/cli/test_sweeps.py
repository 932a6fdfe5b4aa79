"""`freeride run` with manifests, and with several trainers."""

import contextlib
import json
import os
import re
import subprocess

import pytest
import yaml

from tests.cli.test_manifests import manifest
from tests.cli.test_run import RUN, python
from tests.sidecar import programs
from tests.sidecar.rig import numbers
from tests.waiting import until

slow = pytest.mark.slow
ci = pytest.mark.ci


class Run:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process

    @property
    def said(self):
        return (self.folder / "said").read_text()

    def hear(self, pattern):
        return until(lambda: re.search(pattern, self.said), pattern, seconds=200)

    def end_trainer(self):
        (self.folder / "stop").touch()

    def report(self):
        self.end_trainer()
        self.process.wait(200)
        return json.loads((self.folder / "report").read_text())


@contextlib.contextmanager
def running(folder, *options, train=None):
    (folder / "stop").unlink(missing_ok=True)
    command = [*RUN, "--train", train or python(programs.TRAINER, folder), "--report", "report", *options]
    with open(folder / "said", "w") as said, subprocess.Popen(command, stderr=said, cwd=folder) as process:
        try:
            yield Run(folder, process)
        finally:
            (folder / "stop").touch()
            process.terminate()


def side_file(folder, script, **spec):
    (folder / "task.yaml").write_text(yaml.safe_dump(manifest({"command": ["sh", "-c", script]}, **spec)))
    return "--side-file", "task.yaml"


@slow
@ci
def test_a_second_run_of_a_task_in_one_folder_is_refused_while_the_first_lasts(tmp_path):
    options = side_file(tmp_path, "true")
    second = [*RUN, "--train", "touch trained", *options]
    with running(tmp_path, *options) as run:
        run.hear("Succeeded")
        refused = subprocess.run(second, cwd=tmp_path, capture_output=True, text=True)
        assert "another run has job in freeride-tasks" in refused.stderr
        assert not (tmp_path / "trained").exists()
        run.report()
    assert subprocess.run(second, cwd=tmp_path).returncode == 0


@pytest.mark.slow
@pytest.mark.ci
def test_one_bad_index_ends_no_other_each_has_a_log_and_a_later_run_does_only_the_rest(tmp_path):
    script = "echo trial $(JOB_COMPLETION_INDEX); test $JOB_COMPLETION_INDEX != 1 -o -e mended"
    options = side_file(
        tmp_path, script, completions=4, parallelism=2, backoffLimitPerIndex=1, checkpoint={"path": "ck"}
    )
    with running(tmp_path, *options) as run:
        run.hear(r"job\[1\]: Failed: .* see freeride-tasks/logs/job/1.log.* It is given up")
        run.hear(r"job\[3\]: Succeeded")
        (task,) = run.report()["manifests"]
    assert (task["outcome"], task["completed_indexes"], task["failed_indexes"]) == ("Failed", "0,2-3", "1")
    with running(tmp_path, *options) as run:
        (tmp_path / "mended").touch()
        run.hear(r"job\[1\]: Succeeded")
        assert run.report()["manifests"][0]["outcome"] == "Succeeded"
    logs = [(tmp_path / f"freeride-tasks/logs/job/{index}.log").read_text() for index in range(4)]
    assert [re.findall(r"trial (\d)", log) for log in logs] == [["0"], ["1"] * 3, ["2"], ["3"]]
    assert not (tmp_path / "ck/job/completed.json").exists()


@slow
@ci
@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"backoffLimitPerIndex": 0, "maxFailedIndexes": 1}, "maxFailedIndexes is 1"),
        ({"backoffLimit": 1}, "backoffLimit is 1"),
    ],
)
def test_too_many_failures_end_the_indexes_that_run_and_start_no_more(tmp_path, limits, words):
    script = "test $JOB_COMPLETION_INDEX = 0 && echo $$$$ >pid && exec sleep 600"
    script += "; until test -s pid; do :; done; exit 3"
    with running(tmp_path, *side_file(tmp_path, script, completions=50, parallelism=2, **limits)) as run:
        pid = until(
            lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip(), seconds=200
        )
        until(lambda: not os.path.exists(f"/proc/{pid}"), "index 0 to end")
        report = run.report()
    assert words in report["manifests"][0]["message"] and words in run.said
    assert report["side_tasks"][0]["message"] == "its task has failed"
    assert sum(len(side["attempts"]) for side in report["side_tasks"]) == 3


@slow
@ci
def test_progress_is_shown_and_each_of_two_trainers_is_in_the_summary(tmp_path):
    trainer = python(programs.TRAINER, tmp_path)
    options = [
        "--side",
        python(programs.COUNTING, "log", 10**6),
        "--checkpoint-dir",
        "ck",
        "--progress-interval",
        "200ms",
    ]
    with running(tmp_path, *options, train=f"{trainer}; sleep 1; rm stop; {trainer}") as run:
        run.hear(r"side-0: 0%, \w+ left, step \d+ of 1000000")
        run.end_trainer()
        kept = int(run.hear(r"All (\d+) steps are kept")[1])

        def later_steps():
            return {step for step in map(int, re.findall(r"step (\d+) of", run.said)) if step > kept}

        # The sidecar counts work four times a second, and what it has yet to count ends with the trainer.
        until(lambda: len(later_steps()) > 6, "the next trainer's bubbles", seconds=200)
        report = run.report()
    assert [device["trainer"] for device in report["devices"] if device["harvested_seconds"]] == [1, 2]
    assert re.search(r"Trainer +Device", run.said)


@slow
@ci
def test_an_evicted_task_does_not_start_beside_a_rank_that_is_ending_too(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    for rank in "ab":
        (tmp_path / rank).mkdir()
    # Both stop training together. The one that has the task ends at once, and the other saves first.
    rank = (
        programs.TRAINER.replace('folder / "stop"', 'folder.parent / "stop"')
        + """
import os
if {int((folder.parent / "core").read_text())} != os.sched_getaffinity(0):
    while not (folder.parent / "saved").exists():
        time.sleep(0.01)
"""
    )
    side = python(
        "import os; print(*os.sched_getaffinity(0), file=open('core', 'w'), flush=True)\n"
        + programs.STEPPING,
        "log",
    )
    train = f"{python(rank, tmp_path / 'a')} & LOCAL_RANK=1 {python(rank, tmp_path / 'b')}; wait"
    with running(tmp_path, "--side", side, "--progress-interval", "1ms", train=train) as run:
        try:
            until(
                lambda: (
                    numbers(tmp_path / "log")
                    and numbers(tmp_path / "a/bubbles")[5:]
                    and numbers(tmp_path / "b/bubbles")[5:]
                ),
                seconds=200,
            )
            run.end_trainer()
            run.hear(r"(?s)side-0: Evicted.*(waiting|starts on)")
        finally:
            (tmp_path / "saved").touch()
        report = run.report()
    assert len(report["side_tasks"][0]["attempts"]) == 1
