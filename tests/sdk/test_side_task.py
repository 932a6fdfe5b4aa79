"""Without a sidecar, a side task just runs."""

import signal

import pytest

import freeride


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.delenv("FREERIDE_SOCKET", raising=False)
    monkeypatch.setenv("FREERIDE_CHECKPOINT_DIR", str(tmp_path))


class Counter(freeride.SideTask):
    def __init__(self, terminate_at=None):
        self.calls, self.count, self.terminate_at = [], 0, terminate_at

    def create(self):
        self.calls.append("create")

    def init(self, device):
        self.calls.append("init")

    def step(self):
        self.count += 1
        self.calls.append(self.count)
        if self.count == self.terminate_at:
            signal.raise_signal(signal.SIGTERM)
        return self.count < 4

    def save(self, path):
        self.calls.append("save")
        path.write_text(str(self.count))

    def load(self, path):
        self.calls.append("load")
        self.count = int(path.read_text())

    def stop(self):
        self.calls.append("stop")


def test_a_terminated_task_checkpoints_and_its_successor_goes_on_from_there():
    first, second = Counter(terminate_at=2), Counter()
    with pytest.raises(SystemExit, match="75"):
        freeride.run(first)
    freeride.run(second)
    assert first.calls == ["create", "init", 1, 2, "save", "stop"]
    assert second.calls == ["create", "init", "load", 3, 4, "stop"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_it_checkpoints_at_the_interval_and_a_failure_to_do_so_does_not_end_it(monkeypatch, caplog):
    monkeypatch.setenv("FREERIDE_CHECKPOINT_INTERVAL", "0")
    task = Counter()
    monkeypatch.setattr(task, "save", lambda path: task.calls.append("save") or 1 / 0)
    freeride.run(task)
    assert task.calls[2:] == [1, "save", 2, "save", 3, "save", 4, "stop"]
    assert "cannot checkpoint" in caplog.text


@pytest.mark.parametrize(("resume", "rest"), [(True, "cd"), (False, "abcd")])
def test_a_loop_skips_what_is_done_only_if_it_asks_to(resume, rest):
    with pytest.raises(SystemExit):
        for letter in freeride.steps("abcd", resume=resume):
            if letter == "b":
                signal.raise_signal(signal.SIGTERM)
    assert "".join(freeride.steps("abcd", resume=resume)) == rest


def test_save_without_load_is_refused():
    with pytest.raises(TypeError, match="both save and load"):
        freeride.steps([], save=print)
