"""A loop says how far it is, and never claims a length that is not the task's."""

import itertools
import random
import signal
import subprocess

import pytest

import freeride
from tests.sdk.restarts import Task, progress_in
from tests.sdk.test_side_task import Counter


@pytest.fixture
def shown(monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("FREERIDE_CHECKPOINT_DIR", str(tmp_path))
    monkeypatch.setenv("FREERIDE_PROGRESS_INTERVAL", "0")
    return lambda: progress_in(capfd.readouterr().err)


class Shuffling:
    def __iter__(self):
        return iter("abc")

    def __len__(self):
        return len(random.sample("abc", 3))


class Uncountable(Shuffling):
    def __len__(self):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("items", "options", "total"),
    [
        (range(5), {}, 5),
        ({"a": 1, "b": 2}.items(), {"epochs": 3}, 6),
        (enumerate("abcd", 7), {}, 4),
        (enumerate(zip([1, 2, 3], map(str, range(9)), strict=False)), {}, 3),
        (zip("abcd", (n for n in range(2)), strict=False), {}, 0),
        ((n for n in range(3)), {}, 0),
        ((n for n in range(3)), {"total": 3}, 3),
        (Uncountable(), {"total": 3, "epochs": 2}, 6),
        (Uncountable(), {}, 0),
    ],
)
def test_the_total_is_the_number_of_steps_or_unknown(shown, items, options, total):
    done = sum(1 for _ in freeride.steps(items, **options))
    assert shown() == [(step, total, 0, 0) for step in range(done + 1)]


def test_counting_draws_no_random_number(shown):
    before = random.getstate()
    assert list(freeride.steps(Shuffling())) == list("abc")
    assert (random.getstate(), shown()[-1]) == (before, (3, 3, 0, 0))


def test_progress_goes_on_across_an_eviction(shown):
    with pytest.raises(SystemExit):
        for letter in freeride.steps("abcde", resume=True):
            if letter == "b":
                signal.raise_signal(signal.SIGTERM)
    assert shown()[-1] == (2, 5, 2, 0)
    list(freeride.steps("abcde", resume=True))
    assert shown()[:2] == [(2, 5, 2, 2), (3, 5, 2, 2)]


def test_a_total_that_proves_wrong_is_withdrawn(shown):
    list(itertools.islice(freeride.steps(itertools.count(), total=2), 6))
    assert [total for _, total, _, _ in shown()][-1] == 0


@pytest.mark.parametrize("total", [-1, "3", float("nan")])
def test_a_total_that_is_no_count_is_refused(total):
    with pytest.raises(ValueError, match="give the number of items"):
        freeride.steps([], total=total)


def test_a_loop_that_is_one_of_many_claims_no_total(shown):
    for _ in range(2):
        list(freeride.steps("abc"))
    assert {total for _, total, _, _ in shown()} == {0}
    for _ in freeride.steps("ab"):
        list(freeride.steps("abc"))
    assert {total for _, total, _, _ in shown()[1:]} == {0}


@pytest.mark.parametrize(("total_steps", "last"), [(4, 4), (3, 4), (None, 0), (print, 0), (float("inf"), 0)])
def test_a_side_task_gives_its_total_by_an_attribute(shown, total_steps, last):
    task = Counter()
    task.total_steps = total_steps
    freeride.run(task)
    assert shown()[-1][:2] == (4, last)


def test_lines_come_at_the_interval_and_only_when_asked_for(shown, monkeypatch):
    monkeypatch.setenv("FREERIDE_PROGRESS_INTERVAL", "3600")
    list(freeride.steps(range(50)))
    assert shown() == [(0, 50, 0, 0), (50, 50, 0, 0)]
    monkeypatch.delenv("FREERIDE_PROGRESS_INTERVAL")
    list(freeride.steps(range(50)))
    assert shown() == []


@pytest.mark.parametrize("kept", ["stderr", "stdout", None])
def test_lines_go_to_the_containers_log_past_a_redirection_or_that_is_said(shown, monkeypatch, caplog, kept):
    streams = {name: subprocess.PIPE if name == kept else subprocess.DEVNULL for name in ("stdout", "stderr")}
    with subprocess.Popen(["sh", "-c", "read _"], stdin=subprocess.PIPE, **streams) as first:
        monkeypatch.setenv("FREERIDE_LOG_PROCESS", str(first.pid))
        list(freeride.steps("ab"))
        log = b"".join(filter(None, first.communicate())).decode()
    lines = [(step, 2, 0, 0) for step in range(3)]
    assert (progress_in(log), shown()) == ((lines, []) if kept else ([], lines))
    assert caplog.text.count("no progress is shown") == (not kept)


def test_an_evicted_programs_log_ends_with_what_it_saved(tmp_path):
    source = """
        import signal, freeride
        try:
            for step in freeride.steps(range(9), resume=True):
                signal.raise_signal(signal.SIGTERM)
        finally:
            print("x" * 3000)
    """
    task = Task(tmp_path).write("task.py", source)
    log = task.interrupt("python task.py", FREERIDE_PROGRESS_INTERVAL="3", PYTHONUNBUFFERED="")
    assert progress_in(log[-2048:]) == [(1, 9, 1, 0)]
