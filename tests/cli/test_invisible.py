"""The same command with and without `freeride run`: the trainer, and whoever started it, see the same."""

import contextlib
import fcntl
import json
import os
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from freeride_sidecar.host import processes
from tests.waiting import until

RUN = [sys.executable, "-m", "freeride_cli", "run", "--backend", "cpu", "--train"]
SUBJECT = [sys.executable, "-S", str(Path(__file__).with_name("subject.py"))]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]


class Job:
    def __init__(self, folder, wrapped):
        self.folder, self.wrapped = folder, wrapped
        folder.mkdir()

    def subject(self, manner="saves", *more):
        return [*SUBJECT, str(self.folder), manner, *more]

    def command(self, words):
        """Words, or a line for a shell."""
        if isinstance(words, str):
            return [*RUN, words] if self.wrapped else ["/bin/sh", "-c", words]
        return [*RUN, shlex.join(words)] if self.wrapped else words

    def start(self, words, under=(), **settings):
        settings.setdefault("env", {**os.environ, "MARK": str(self.folder)})
        command = [*under, *self.command(words)]
        self.process = subprocess.Popen(command, cwd=self.folder, process_group=0, **settings)
        return self.await_trainer()

    def await_trainer(self):
        until((self.folder / "pid").exists, "the trainer", seconds=200)
        self.pid = int((self.folder / "pid").read_text())
        return self

    def events(self):
        path = self.folder / "events"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def causing_an_event(self, action, *arguments):
        seen = len(self.events())
        action(*arguments)
        until(lambda: len(self.events()) > seen, f"the trainer to notice {arguments}")

    def send(self, number, kill=os.kill):
        self.causing_an_event(kill, self.process.pid, number)
        self.await_delivery(self.process.pid)

    def await_delivery(self, pid):
        """Signals are passed on in order, so a second copy of an earlier one would come before this one."""
        self.causing_an_event(os.kill, pid, signal.SIGRTMIN)

    def heard(self):
        return [" ".join(map(str, event)) for event in self.events() if event != ["SIGRTMIN"]]

    def marked(self):
        """Every process that has inherited the job's environment."""
        everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in everyone if f"MARK={self.folder}".encode() in processes.environment(pid)]

    def finish(self):
        (self.folder / "saved").touch()
        return self.process.wait(60)


@pytest.fixture
def jobs(tmp_path):
    made = Job(tmp_path / "bare", wrapped=False), Job(tmp_path / "wrapped", wrapped=True)
    yield made
    for job in made:
        (job.folder / "saved").touch()
        if hasattr(job, "process"):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.process.pid, signal.SIGKILL)
            job.process.wait()


@pytest.fixture(autouse=True)
def signals_as_at_a_prompt():
    """Under `nohup` or `&` the jobs would inherit these as ignored."""
    ignored = [
        number
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
        if signal.getsignal(number) is signal.SIG_IGN
    ]
    for number in ignored:
        signal.signal(number, lambda *_: None)  # a handler, which exec resets to the default
    yield
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)


@pytest.fixture
def both(jobs):
    def compare(scenario):
        bare, wrapped = map(scenario, jobs)
        assert wrapped == bare
        return bare

    return compare


def descendants(pid):
    return [each for child in processes.children(pid) for each in (child.pid, *descendants(child.pid))]


def background_of(pid):
    def command(each):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{each}/cmdline").read_bytes()

    everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [each for each in everyone if each != pid and command(each) == command(pid)]


@pytest.mark.parametrize("group", ["stays", "leaves"])
def test_each_signal_arrives_once_however_it_is_sent_and_the_status_is_the_trainers(both, group):
    names = ["SIGUSR1", "SIGUSR2", "SIGALRM", "SIGHUP", "SIGQUIT", "SIGINT", "SIGTERM"]

    def scenario(job):
        job.start(job.subject("saves", group))
        for name in names:
            job.send(getattr(signal, name))
            job.send(getattr(signal, name), os.killpg)
        job.send(signal.SIGTERM, lambda _, number: processes.send(job.marked(), number))  # as systemd does
        return job.finish(), job.heard()

    assert both(scenario) == (7, [*(name for name in names for _ in range(2)), "SIGTERM", "saved"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL, signal.SIGSEGV])
def test_death_by_a_signal_is_death_by_that_signal(both, number):
    def scenario(job):
        job.start(job.subject("plain"))
        os.kill(job.process.pid if number == signal.SIGTERM else job.pid, number)
        return job.process.wait(60)

    assert both(scenario) == -number


@pytest.mark.parametrize(("line", "status"), [("no-such-program", 127), ("true && exit 3", 3), ("./x 4", 4)])
def test_a_shells_own_statuses_come_through(both, line, status):
    def scenario(job):
        (job.folder / "x").write_text("exit $1")  # with no #! line
        (job.folder / "x").chmod(0o755)
        return subprocess.run(job.command(line), cwd=job.folder).returncode

    assert both(scenario) == status


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("line", ["cd . && {}; touch next", "bash script.sh"])
@pytest.mark.slow
@pytest.mark.ci
def test_a_shell_that_dies_first_is_not_taken_for_the_trainer(jobs, line, kill):
    job = jobs[1]
    subject = shlex.join(job.subject())
    (job.folder / "script.sh").write_text(f"trap 'echo bye' EXIT\n{subject}\ntouch next\n")
    job.start(line.format(subject))
    job.send(signal.SIGUSR1)
    job.send(signal.SIGTERM, kill)
    assert job.process.poll() is None
    assert (job.finish(), job.heard()) == (7, ["SIGUSR1", "SIGTERM", "saved"])
    assert not (job.folder / "next").exists()


@pytest.mark.parametrize(
    "line", ["timeout 99 {}", "exec timeout 99 {}", "timeout 99 {} >log", "setsid -w {}"]
)
@pytest.mark.parametrize("under", [(), ("timeout", "99")], ids=["to the group", "by an outer timeout"])
@pytest.mark.slow
@pytest.mark.ci
def test_a_trainer_in_a_group_of_its_own_is_told_to_save(jobs, line, under):
    job = jobs[1]
    job.start(line.format(shlex.join(job.subject())), under)
    job.causing_an_event(os.kill if under else os.killpg, job.process.pid, signal.SIGTERM)
    # `timeout` itself sends more than one.
    assert (job.finish(), set(job.heard())) == (7, {"SIGTERM", "saved"})


@pytest.mark.parametrize(("manner", "status"), [("saves", 7), ("plain", -signal.SIGINT)])
def test_ctrl_c_on_a_shell_line_gives_the_trainers_status_as_in_bash(both, manner, status):
    def scenario(job):
        line = f"{shlex.join(job.subject(manner))} && touch next"
        job.start(line if job.wrapped else ["bash", "-c", line])
        os.killpg(job.process.pid, signal.SIGINT)
        return job.finish(), (job.folder / "next").exists()

    assert both(scenario) == (status, False)


def test_a_warning_reaches_the_trainer_and_leaves_the_rest_of_its_line_to_run(jobs):
    job = jobs[1]
    job.start(f"{shlex.join(job.subject())}; exit $(($? + 1))").send(signal.SIGUSR1)
    assert (job.finish(), job.heard()) == (8, ["SIGUSR1", "saved"])


def test_a_trainer_saves_with_its_tee_alive_and_a_stray_helper_is_not_waited_for(jobs):
    job = jobs[1]
    helper = "(sh -c 'until [ -e over ]; do sleep 0.1; done' &)"
    job.start(f"{helper}; {shlex.join(job.subject())} | tee log")
    job.send(signal.SIGTERM)
    try:
        assert job.finish() == 7
    finally:
        (job.folder / "over").touch()
    until(lambda: (job.folder / "log").read_text() == "the last line\n")


def test_a_wrapper_that_passes_signals_on_is_left_to_do_so(both):
    def scenario(job):
        traps = "trap 'kill -TERM $p' TERM; trap 'kill -RTMIN $p' RTMIN"
        waits = "while wait $p; s=$?; [ $s -gt 128 ]; do :; done; exit $((s + 1))"
        job.start(["bash", "-c", f"{traps}; {shlex.join(job.subject())} & p=$!; {waits}"])
        job.send(signal.SIGTERM)
        return job.finish(), job.heard()

    assert both(scenario) == (8, ["SIGTERM", "saved"])


@pytest.mark.slow
def test_torchrun_gets_one_signal_and_its_worker_saves(both):
    def scenario(job):
        job.start([*TORCHRUN, *job.subject()], stderr=subprocess.DEVNULL)
        job.causing_an_event(os.kill, job.process.pid, signal.SIGTERM)
        return job.finish(), job.heard()

    assert both(scenario) == (1, ["SIGTERM", "saved"])


@pytest.mark.slow
def test_a_save_may_take_longer_than_a_side_tasks_grace(jobs):
    job = jobs[1]
    job.start(f"cd . && {shlex.join(job.subject())}").send(signal.SIGTERM)
    time.sleep(25)
    assert (job.finish(), job.heard()) == (7, ["SIGTERM", "saved"])


def test_what_the_trainer_leaves_running_survives_and_nothing_of_ours_does(both):
    def scenario(job):
        line = f"{shlex.join(job.subject())} & until [ -e pid ]; do sleep 0.05; done"
        assert job.start(line).process.wait(60) == 0
        until(lambda: job.marked() == [job.pid], "only the trainer's child to be left")
        return job.heard()

    assert both(scenario) == []


def test_the_trainer_inherits_what_it_would_have(both):
    def prepare():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):  # nohup, and & in a script
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
        os.dup2(1, 9)
        os.close(0)

    def scenario(job):
        environment = {
            "PATH": "/usr/bin:/bin",
            "BASH_FUNC_module%%": "() { :; }",
            "FREERIDE_AUTO_ATTACH": "0",
        }
        settings = {"env": environment, "preexec_fn": prepare, "close_fds": False, "umask": 0o27}
        subprocess.run(job.command(job.subject("inherits")), check=True, **settings)
        # Python ignores SIGPIPE, so only another program can show that we have not.
        masks = subprocess.check_output(job.command(["grep", "^SigIgn", "/proc/self/status"]), **settings)
        ((*rest, variables),) = job.events()
        if job.wrapped:
            assert variables.pop("FREERIDE_SOCKET")
            assert variables.pop("CUDA_VISIBLE_DEVICES") == ""
            assert variables.pop("OMP_WAIT_POLICY") == "PASSIVE"
            variables["PATH"] = variables["PATH"].removesuffix(f":{Path(sys.executable).parent}")
        return masks, rest, variables

    _, (_, descriptors, _), _ = both(scenario)
    assert (0 in descriptors, 9 in descriptors) == (False, True)


def test_under_nohup_a_hangup_changes_nothing(both):
    def scenario(job):
        job.start(job.subject(), preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
        os.kill(job.process.pid, signal.SIGHUP)
        os.killpg(job.process.pid, signal.SIGHUP)
        job.await_delivery(job.process.pid)
        return job.finish(), job.heard()

    assert both(scenario) == (7, ["saved"])


def test_a_stop_sent_to_the_command_alone_stops_the_trainer(both):
    def scenario(job):
        job.start(job.subject())
        os.kill(job.process.pid, signal.SIGTSTP)
        until(lambda: processes.describe(job.process.pid).stopped and processes.describe(job.pid).stopped)
        os.kill(job.process.pid, signal.SIGCONT)
        return job.finish()

    assert both(scenario) == 7


def test_a_trainer_may_be_stopped_and_continued_by_its_own_id(both):
    def scenario(job):
        job.start(job.subject("SIGSTOP"))
        until(lambda: processes.describe(job.pid).stopped)
        time.sleep(0.3)
        os.kill(job.pid, signal.SIGCONT)
        return job.finish()

    assert both(scenario) == 7


def test_a_trainer_that_handles_ctrl_z_goes_on_and_so_does_the_command(both):
    def scenario(job):
        job.start(job.subject("stubborn")).send(signal.SIGTSTP, os.killpg)
        return job.finish(), job.heard()

    assert both(scenario) == (7, ["SIGTSTP", "saved"])


def test_training_outlives_the_death_of_harvesting_and_keeps_its_status(jobs):
    job = jobs[1]
    job.start(job.subject(), stderr=subprocess.PIPE, text=True, env={**os.environ, "TMPDIR": str(job.folder)})
    (background,) = background_of(job.process.pid)
    helpers = descendants(background)
    processes.send([background, *helpers], signal.SIGKILL)
    with job.process.stderr as said:
        assert "harvesting has stopped" in said.readline()
    job.send(signal.SIGTERM)
    assert (job.finish(), job.heard()) == (7, ["SIGTERM", "saved"])


class Terminal:
    """A real pseudo-terminal, with a command as its session's leader."""

    def __init__(self, job, command):
        self.master, slave = os.openpty()
        self._shown = b""
        job.process = subprocess.Popen(
            command,
            cwd=job.folder,
            env={**os.environ, "TERM": "dumb", "HISTFILE": ""},
            preexec_fn=lambda: os.login_tty(slave),
        )
        os.close(slave)

    def type(self, text):
        os.write(self.master, text.encode())

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def expect(self, text):
        def shown():
            while select.select([self.master], [], [], 0)[0]:
                self._shown += os.read(self.master, 4096)
            return text.encode() in self._shown

        until(shown, text)
        self._shown = self._shown.partition(text.encode())[2]


def at_a_prompt(job, words, rest=""):
    terminal = Terminal(job, ["bash", "--norc", "--noprofile", "--noediting", "-i"])
    terminal.type(f"{shlex.join(job.command(words))} {rest}\n")
    return terminal


def status_at_the_prompt(job, terminal):
    (job.folder / "saved").touch()
    terminal.type("echo status $?.\n")
    terminal.expect("status 7.")
    os.close(terminal.master)


@pytest.mark.parametrize("group", ["stays", "leaves"])
def test_a_terminal_works_as_it_does_for_any_job(both, group):
    def scenario(job):
        terminal = at_a_prompt(job, job.subject("terminal", group))
        terminal.type("to the terminal\nto the input\n")
        job.await_trainer()
        (leader,) = [each.pid for each in processes.children(job.process.pid)]
        for action, *arguments in [
            (terminal.type, "\x03"),
            (terminal.type, "\x1c"),
            (terminal.resize, 99, 33),
        ]:
            job.causing_an_event(action, *arguments)
            job.await_delivery(leader)
        for _ in range(2):
            terminal.type("\x1a")
            terminal.expect("Stopped")
            assert processes.describe(job.pid).stopped
            terminal.type("fg\n")
            until(lambda: not processes.describe(job.pid).stopped)
            job.await_delivery(leader)
        status_at_the_prompt(job, terminal)
        return job.heard()

    assert both(scenario) == [
        "terminal [True, True, True] True",
        "typed to the terminal\n to the input\n",
        "SIGINT",
        "SIGQUIT",
        "SIGWINCH 99 33",
        "saved",
    ]


def test_under_timeout_and_in_a_pipeline_it_has_its_input_ctrl_z_and_ctrl_c(both):
    def scenario(job):
        terminal = at_a_prompt(job, ["timeout", "99", *job.subject("terminal")], "| cat")
        terminal.type("to the terminal\nto the input\n")
        job.await_trainer()
        terminal.type("\x1a")
        terminal.expect("Stopped")
        until(lambda: processes.describe(job.pid).stopped)
        terminal.type("fg\n")
        until(lambda: not processes.describe(job.pid).stopped)
        job.causing_an_event(terminal.type, "\x03")
        (job.folder / "saved").touch()
        until(lambda: "saved" in job.heard())
        os.close(terminal.master)
        return set(job.heard()[1:])

    assert both(scenario) == {"typed to the terminal\n to the input\n", "SIGINT", "saved"}


def test_a_pager_still_gets_the_keys_of_a_trainer_under_timeout(both):
    def scenario(job):
        pager = (
            "| sh -c 'until [ -e paging ]; do sleep 0.1; done; read key </dev/tty; touch $key; cat; exit 7'"
        )
        terminal = at_a_prompt(job, ["timeout", "99", *job.subject()], pager)
        job.await_trainer()
        time.sleep(0.3)
        (job.folder / "paging").touch()
        terminal.type("key\n")
        until((job.folder / "key").exists, "the pager")
        status_at_the_prompt(job, terminal)
        return job.heard()

    assert both(scenario) == ["saved"]


@pytest.mark.parametrize("stop", ["SIGTSTP", "SIGSTOP"])
def test_a_trainer_that_stops_itself_gives_the_prompt_back(both, stop):
    def scenario(job):
        terminal = at_a_prompt(job, job.subject(stop))
        terminal.expect("Stopped")
        terminal.type("fg\n")
        status_at_the_prompt(job, terminal)
        return job.heard()

    assert both(scenario) == ["saved"]


def test_a_hangup_of_its_own_terminal_reaches_the_trainer_once(both):
    def scenario(job):
        terminal = Terminal(job, job.command(job.subject()))
        job.await_trainer().causing_an_event(os.close, terminal.master)
        job.await_delivery(job.process.pid)
        (job.folder / "saved").touch()
        return job.process.wait(60), job.heard()

    assert both(scenario)[1] == ["SIGHUP", "saved"]
