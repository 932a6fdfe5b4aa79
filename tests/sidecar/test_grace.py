"""An evicted program gets its time to save, and whatever waits for it never runs the next command."""

import shlex
import sys

import pytest

from freeride_cli.local.child import Child, shell
from freeride_sidecar.harvest.report import out_of_time
from freeride_sidecar.host import ending, processes
from freeride_sidecar.host.process_tree import ProcessTree
from tests.sidecar import programs
from tests.sidecar.rig import open_rig
from tests.waiting import until

FIT = """
import signal, sys, time
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
open("ready", "w")
while not heard:
    time.sleep(0.01)
time.sleep(0.3)  # longer than a bubble
print("saving", flush=True)
open("saved", "w").write(str(len(heard)))
"""
DRIVER = "import subprocess, sys; subprocess.run(sys.argv[1:]); open('published', 'w')"
LINES = {
    "and": "FIT && touch published",
    "then": "FIT; touch published",
    "a loop": "for trial in 1 2; do FIT; : >published; done",
    "nested shells": """bash -c "(FIT; : >published); : >published"; : >published""",
    "a trap on exit": """bash -c "trap : EXIT; FIT; : >published" """,
    "a trap on the signal": "trap : TERM; FIT; : >published",
    "a trap that passes it on": "trap 'kill $p' TERM; FIT & p=$!; wait $p; wait $p; : >published",
    "a launcher": """timeout --foreground 600 sh -c "FIT; : >published"; : >published""",
    "a python driver": f"exec {shlex.join([sys.executable, '-c', DRIVER])} FIT",
    "a helper that never ends": "while :; do sleep 0.1; done & FIT && : >published",
}
GROUPS = {"the usual": None, "signals": lambda child: ProcessTree(child.process.pid)}
# Longer than a test may take, so one that passes has not waited for it.
LONG_NS = 3600 * 10**9


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with open_rig(tmp_path_factory.mktemp("rig")) as rig:
        rig.train()
        yield rig


def evict(rig, folder, line, source=FIT, window_ns=LONG_NS, **settings):
    (folder / "fit.py").write_text(source)
    line = f"cd {folder} || exit; " + line.replace("FIT", f"{sys.executable} fit.py")
    side = rig.side(shell(line), checkpoint_window_ns=window_ns, **settings)
    until((folder / "ready").exists, "the program")
    (last,) = rig.node.dismiss([side.owner])
    assert last.ended
    assert not (folder / "published").exists()
    return last


@pytest.mark.parametrize("line", LINES)
def test_the_program_saves_on_one_signal_and_the_next_command_never_runs(rig, tmp_path, line):
    assert evict(rig, tmp_path, LINES[line]).message == ""
    assert (tmp_path / "saved").read_text() == "1"


@pytest.mark.parametrize("group", GROUPS)
def test_a_pipelines_reader_gets_the_last_line(rig, tmp_path, group):
    line = "{ FIT; : >published; } | { cat >late; sleep 0.2; mv late log; }; : >published"
    evict(rig, tmp_path, line, group=GROUPS[group])
    assert (tmp_path / "log").read_text() == "saving\n"


@pytest.mark.parametrize("line", ["then", "a trap on the signal", "a python driver"])
def test_a_loop_of_steps_checkpoints_and_the_next_command_never_runs(rig, tmp_path, line):
    source = "import sys; sys.argv[1:] = 'ready', '99999'" + programs.COUNTING
    last = evict(rig, tmp_path, LINES[line], source, environment={"FREERIDE_CHECKPOINT_DIR": "ck"})
    assert last.checkpointed_steps == last.steps > 0


def test_a_program_that_has_left_its_loop_gets_time_to_write_its_results(rig, tmp_path):
    source = (
        "import freeride, signal, time\n"
        "list(freeride.steps(range(3)))\n"
        "signal.signal(signal.SIGTERM, signal.SIG_DFL)\n"
        "open('ready', 'w'); [time.sleep(0.01) for _ in range(50)]; open('saved', 'w')"
    )
    evict(rig, tmp_path, LINES["and"], source)
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize("attempt", range(8))  # some catch it in the middle of starting a command
def test_a_shell_that_does_the_work_itself_saves_in_its_trap(rig, tmp_path, attempt):
    script = "trap ': >saved; exit 0' TERM; : >ready; while :; do sleep 0; done"
    evict(rig, tmp_path, "sh fit.py && : >published", script)
    assert (tmp_path / "saved").exists()


def test_a_save_that_outlasts_its_window_is_killed_and_that_is_said(rig, tmp_path):
    last = evict(rig, tmp_path, LINES["then"], FIT.replace("0.3", "600"), window_ns=500_000_000)
    assert last.message == out_of_time(500_000_000) == "it was killed after its 0.5 s to save"


@pytest.mark.parametrize("in_cgroup", [False, True])
def test_a_program_that_dies_as_mps_lets_go_is_not_followed_by_the_next(tmp_path, in_cgroup):
    line = f"cd {tmp_path}; read _; sh -c ': >ready; exec sleep 600'; : >published"
    child = Child(shell(line), {}, waits=True)
    if in_cgroup:
        child.move_to_cgroup()
    child.release()
    until((tmp_path / "ready").exists)
    child.group.pids()
    child.group.freeze()

    def release(pids):
        processes.send(pids - {child.process.pid}, 9)
        until(lambda: child.group.pids() <= {child.process.pid})
        until(lambda: (top := processes.describe(child.process.pid)) is None or top.stopped)
        return True

    assert ending.end(child.group, release, ending.Facts())
    child.process.wait()
    child.clean_up()
    assert not (tmp_path / "published").exists()
