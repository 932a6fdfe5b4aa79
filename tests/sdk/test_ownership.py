"""A task resumes from its own unfinished work, and from nothing else."""

import json

import pytest

ITEMS = """
import os, sys, freeride, disturbance
name, count = sys.argv[1], int(sys.argv[2])
name += os.environ.get("SUFFIX", "")
done = []
save, load = lambda path: path.write_text(" ".join(done)), lambda path: done.extend(path.read_text().split())
for number in freeride.steps(range(count), save, load):
    done.append(f"{name}{number}")
    print(done[-1], file=open("worked", "a"))
    if done[-1] in open("evict").read().split():
        disturbance.once(done[-1])
open(name, "w").write(" ".join(done))
"""


@pytest.fixture
def task(task):
    return task.write("items.py", ITEMS).write("evict", "A2")


def test_the_same_task_resumes_and_says_so(task):
    task.interrupt("python items.py A 5")
    assert "resuming after step 3" in task.complete("python items.py A 5")
    assert task.read("worked").split() == task.read("A").split() == ["A0", "A1", "A2", "A3", "A4"]


def test_two_tasks_of_one_folder_neither_load_nor_delete_each_others_checkpoints(task):
    task.interrupt("python items.py A 5")
    said = task.complete("python items.py B 5", FREERIDE_CHECKPOINT_INTERVAL="0")
    assert "starting afresh" in said and "differs in its arguments" in said and "--resume-changed" in said
    assert task.read("B") == "B0 B1 B2 B3 B4"
    assert "resuming after step 3" in task.complete("python items.py A 5")


@pytest.mark.parametrize("change", ["template", "program"])
def test_a_changed_task_resumes_only_when_asked(task, change):
    task.write("evict", "A2 A3").interrupt("python items.py A 5", FREERIDE_TASK_DIGEST="1")
    task.write("items.py", ITEMS + "# edited" * (change == "program"))
    digest = "2" if change == "template" else "1"
    said = task.interrupt("python items.py A 5", FREERIDE_TASK_DIGEST=digest, FREERIDE_RESUME_CHANGED="1")
    assert f"despite a change of {change}" in said
    assert len(list(task.checkpoints.iterdir())) == 1
    assert "starting afresh" in task.complete("python items.py A 5", FREERIDE_TASK_DIGEST="3")
    assert task.read("worked").split()[:6] == ["A0", "A1", "A2", "A3", "A0", "A1"]


def test_a_pods_name_may_change_in_its_arguments_and_variables(task):
    command = "RUN=$HOSTNAME python items.py A 5 --log=logs/$HOSTNAME.txt; true"
    task.environment["FREERIDE_TASK_UID"] = "one"
    task.interrupt(command, HOSTNAME="items-0-1")
    assert "resuming after step 3" in task.complete(command, HOSTNAME="items-0-2")


def test_an_argument_that_a_shell_makes_anew_at_each_start_is_named(task):
    command = "python items.py A 5 --log=$$.txt; true"
    task.interrupt(command)
    assert "differs in its arguments; if it is this command's, start" in task.complete(command)
    assert task.read("A") == "A0 A1 A2 A3 A4"


def test_a_finished_task_can_be_extended_when_asked(task):
    task.complete("python items.py B 2")
    task.complete("python items.py B 4", FREERIDE_RESUME_CHANGED="1")
    assert task.read("worked").split() == task.read("B").split() == ["B0", "B1", "B2", "B3"]


@pytest.mark.parametrize("uids", [("", ""), ("first", "second")])
def test_a_finished_task_that_is_applied_again_does_all_of_its_work(task, uids):
    for uid in uids:
        said = task.complete("python items.py B 2", FREERIDE_TASK_UID=uid, FREERIDE_CHECKPOINT_INTERVAL="0")
    assert "of a run that finished" in said
    assert task.read("worked").split() == ["B0", "B1", "B0", "B1"]


def test_a_finished_command_of_an_unfinished_task_is_not_worked_through_again(task):
    command = "python items.py B 2 && python -c 'import disturbance; disturbance.once(0)'"
    task.interrupt(command, FREERIDE_TASK_UID="one")
    task.complete(command, FREERIDE_TASK_UID="one")
    assert task.read("worked").split() == task.read("B").split() == ["B0", "B1"]


@pytest.mark.parametrize("changed", [pytest.param("", marks=pytest.mark.slow), "1"])
@pytest.mark.parametrize("trial", ["python items.py A$t 3", "SUFFIX=$t python items.py A 3"])
def test_each_trial_of_a_shell_loop_has_its_own_state(task, trial, changed):
    command = f"for t in x y z; do {trial}; done"
    task.write("evict", "Ax1 Ay0").environment["FREERIDE_RESUME_CHANGED"] = changed
    task.interrupt(command), task.interrupt(command), task.complete(command)
    expected = [f"A{t}{number}" for t in "xyz" for number in range(3)]
    assert task.read("worked").split() == " ".join(task.read(f"A{t}") for t in "xyz").split() == expected
    task.complete(command)
    assert task.read("worked").split() == 2 * expected


@pytest.mark.parametrize(
    "driver",
    [
        "for rate in (1, 10, 100):\n    trial(rate)",
        "for rate in (1, 10, 100):\n    if not os.path.exists(str(rate)):\n        trial(rate)",
        "trial(1), trial(10), trial(100)",
        "with multiprocessing.Pool(1) as pool:\n"
        "    pool.map(trial, [rate for rate in (1, 10, 100) if not os.path.exists(str(rate))])",
    ],
    ids=["for", "skipping", "in a row", "pool"],
)
def test_each_loop_of_one_program_has_its_own_state(task, driver):
    source = """
import multiprocessing, os, freeride, disturbance
def trial(rate):
    total = [0]
    save, load = lambda path: path.write_text(str(total[0])), lambda p: total.insert(0, int(p.read_text()))
    for number in freeride.steps(range(4), save, load):
        total[0] += rate
        if (rate, number) == (10, 1):
            disturbance.once(0)
    open(str(rate), "w").write(str(total[0]))
"""
    task.write("trials.py", source + driver).interrupt("python trials.py")
    assert "resuming after step 2" in task.complete("python trials.py")
    assert [task.read(rate) for rate in ("1", "10", "100")] == ["4", "40", "400"]


def test_a_loop_inside_another_says_that_it_takes_no_checkpoints(task):
    source = """
    import freeride, disturbance
    for outer in freeride.steps("ab", resume=True):
        for inner in freeride.steps("xyz", resume=True):
            print(outer + inner, file=open("worked", "a"))
            if outer + inner == "bx":
                disturbance.once(0)
    """
    said = task.write("nested.py", source).interrupt("python nested.py", FREERIDE_CHECKPOINT_INTERVAL="0")
    task.complete("python nested.py")
    assert "this one takes no checkpoints" in said
    assert task.read("worked").split() == ["ax", "ay", "az", "bx", "bx", "by", "bz"]


@pytest.mark.parametrize("items", ["open('data').readlines()", "open('data')"])
def test_other_data_under_the_same_name_is_noticed(task, items):
    source = f"""
    import freeride, disturbance
    for line in freeride.steps({items}, resume=True):
        print("did", line)
        disturbance.once(0)
    """
    task.write("lines.py", source).write("data", "a\nb\n").interrupt("python lines.py")
    ended = task.write("data", "c\nd\n").run("python lines.py")
    cause = "differs in its items" if "readlines" in items else "data has changed"
    assert ended.status == 0 and cause in ended.log and "did c" in ended.log


def test_a_program_with_its_own_handler_that_exits_with_0_has_not_finished(task):
    task.write("items.py", "import signal, sys\nsignal.signal(15, lambda *_: sys.exit())" + ITEMS)
    task.complete("exec python items.py A 5", FREERIDE_CHECKPOINT_INTERVAL="0")
    assert "resuming after step 2" in task.complete("exec python items.py A 5")


def test_a_plain_program_has_checkpoints_of_its_own_until_it_says_that_it_has_finished(task):
    source = """
    import sys, freeride
    checkpoints = freeride.Checkpoints.from_environment()
    steps = checkpoints.load(lambda path: None)
    print("from", steps)
    checkpoints.save(lambda path: path.touch(), steps + 1)
    if steps == 1:
        checkpoints.finish()
    """
    task.write("plain.py", source)
    assert [task.complete(f"python plain.py {name}").split("from ")[-1][0] for name in "ABAA"] == [*"0010"]


def test_a_checkpoint_of_the_first_release_goes_to_one_trial_only(task):
    folder = task.checkpoints / "checkpoint-00000007"
    folder.mkdir(parents=True)
    (folder / "state").write_text("old0 old1")
    (folder / "meta.json").write_text(json.dumps({"format": 1, "steps": 2}))
    said = task.complete("python items.py B 3; python items.py C 3")
    assert "does not say whose it is" in said
    assert (task.read("B"), task.read("C")) == ("old0 old1 B2", "C0 C1 C2")


def test_no_argument_or_variable_is_stored(task):
    task.complete("for t in 1; do SUFFIX=hunter2 python items.py sesame 1; done; true")
    stored = "".join(path.read_text() for path in task.checkpoints.glob("*/meta.json"))
    assert "SUFFIX" in stored and "hunter2" not in stored and "sesame" not in stored
