"""State that a program keeps outside `save` gives the undisturbed result, or a warning that names it."""

import gzip
import signal
import textwrap
import zipfile

import pytest

from tests.sdk.restarts import Task

HEAD = """
import concurrent.futures, gzip, io, itertools, os, sqlite3, threading, time, zipfile
import freeride, disturbance
def save(path): path.touch()
def tick(n, at=5):
    if n == at and os.environ["FREERIDE_CHECKPOINT_DIR"]:
        disturbance.once(0)
"""
LOOP = "freeride.steps(range(10), resume=True)"
ROWS = "".join(f"{number}\n" for number in range(10))


def write(task, source):
    return task.write("task.py", HEAD + textwrap.dedent(source).replace("LOOP", LOOP))


def restarted(task, source, command="python task.py"):
    return write(task, source).interrupt(command) + task.complete(command)


PLAIN = """
with freeride.output("out") as out:
    for n in LOOP: print(n, file=out); tick(n)
"""
UNCLOSED = 'out = freeride.output("out")\nfor n in LOOP: print(n, file=out); tick(n)'


@pytest.mark.parametrize(
    "source",
    [PLAIN, UNCLOSED, UNCLOSED.replace("LOOP", "freeride.steps(range(10))")],
    ids=["closed", "unclosed", "no resume"],
)
@pytest.mark.parametrize("ending", ["disturbance.once(0)", "disturbance.once(0, 9)", "1 / 0"])
def test_an_unfinished_result_is_never_at_its_name(task, source, ending):
    source = source.replace("tick(n)", f"n == 5 and not os.path.exists('mended') and ({ending})")
    assert write(task, source).write("out", "older\n").run("python task.py").status != 0
    assert not (task.folder / "out").exists()
    task.write("mended", "").complete("test -e out || python task.py")  # as make decides
    assert task.read("out") == ROWS and not (task.folder / "out.partial").exists()


@pytest.mark.parametrize("source", [PLAIN, UNCLOSED], ids=["closed", "unclosed"])
@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 15)", "exec('raise KeyboardInterrupt')", "1 / 0"])
def test_without_checkpoints_an_older_result_stays_until_a_whole_one_replaces_it(task, source, ending):
    source = source.replace("tick(n)", f"out.flush(); n == 5 and not os.path.exists('mended') and ({ending})")
    command = "FREERIDE_CHECKPOINT_DIR= python task.py"
    assert write(task, source).write("out", "older\n" * 9).run(command).status != 0
    assert task.read("out") == "older\n" * 9
    task.write("mended", "").complete(command)
    assert task.read("out") == ROWS and not (task.folder / "out.partial").exists()


@pytest.mark.parametrize("redirection", ["> out", "| cat > out"])
def test_without_checkpoints_a_result_may_go_to_standard_output(task, redirection):
    write(task, PLAIN.replace('"out"', '"/dev/stdout"'))
    task.complete(f"FREERIDE_CHECKPOINT_DIR= python task.py {redirection}")
    assert task.read("out") == ROWS


@pytest.mark.parametrize("redirection", ["> out", ">> out", "| cat > out", "| cat | cat > out"])
def test_rows_that_are_printed_to_a_file_are_all_there(task, redirection):
    source = (
        "for n in LOOP:\n    print(n)\n"
        "    if n == 5 and not os.path.exists('mended'): os.kill(os.getpid(), 15)"
    )
    write(task, source).run(f"python task.py {redirection}")
    said = task.write("mended", "").complete(f"python task.py {redirection}")
    assert ("resuming after step 6" if ">>" in redirection else "has lost what was printed") in said
    assert task.read("out") == ROWS


def test_a_log_that_is_emptied_costs_no_step(task):
    restarted(task, "for n in LOOP: print(n); tick(n)", "python task.py > log 2>&1")
    assert "resuming after step 6" in task.read("log")


@pytest.mark.parametrize(
    ("wrapper", "row", "read", "expected"),
    [
        (
            "io.TextIOWrapper(raw)",
            "print(n, file=out)",
            lambda path: path.read_text(),
            "resuming after step 6",
        ),
        (
            "gzip.open(raw, 'wt')",
            "print(n, file=out)",
            lambda path: gzip.decompress(path.read_bytes()).decode(),
            "a GzipFile holds",
        ),
        (
            "zipfile.ZipFile(raw, 'w')",
            "out.writestr(f'{n}\\n', '')",
            lambda path: "".join(zipfile.ZipFile(path).namelist()),
            "a ZipFile holds",
        ),
    ],
    ids=["text", "gzip", "zip"],
)
def test_a_wrapper_around_a_result_loses_no_row(task, wrapper, row, read, expected):
    source = f"with freeride.output('out', 'wb') as raw, {wrapper} as out:\n    for n in LOOP: {row}; tick(n)"
    assert expected in restarted(task, source)
    assert read(task.folder / "out") == ROWS


SAME = {
    "enumerate": (
        "for i, n in enumerate(LOOP): print(i, n, file=out); tick(n)",
        "enumerate() around steps()",
    ),
    "zip": (
        "each = LOOP\nfor i, n in zip('abcdefghij', each): print(i, n, file=out); tick(n)",
        "zip() around",
    ),
    "enumerate inside": (
        "for i, n in freeride.steps(enumerate(range(10)), resume=True): print(i, file=out); tick(n)",
        "resuming",
    ),
    "list": ("rows = []\nfor n in LOOP: rows.append(n); tick(n)\nprint(rows, file=out)", "resuming"),
    "sum": ("total = 0\nfor n in LOOP: total += n; tick(n)\nprint(total, file=out)", "resuming"),
    "the items' own": (
        "todo, seen = list(range(10)), set()\n"
        "def numbers():\n    while todo: seen.add(str(todo[0])); yield todo.pop(0)\n"
        "for n in freeride.steps(numbers(), resume=True): print(n, len(seen), file=out); tick(n)",
        "resuming",
    ),
    "alias": (
        "rows = [[0], [1]]\nrow = rows[0]\nfor n in LOOP: row = [n]; tick(n)\nprint(rows, file=out)",
        "resuming",
    ),
    "buffer": (
        "rows = []\n"
        "for n in LOOP:\n    rows.append(n); tick(n)\n"
        "    if len(rows) == 4: print(rows, file=out); rows = []",
        "resuming",
    ),
    "array": (
        "import numpy\nall = numpy.zeros(10)\nfor n in LOOP: all[n] = n; tick(n)\nprint(all, file=out)",
        "resuming",
    ),
    "map": (
        "import numpy\nall = numpy.lib.format.open_memmap('map', 'w+', shape=(10,))\nall[:] = -1\n"
        "for n in LOOP: all[n] = n; tick(n)\nprint(all, file=out)",
        "map has been made anew",
    ),
    "generator": (
        "import numpy\nown = numpy.random.default_rng(0)\n"
        "for n in LOOP: print(own.random(), file=out); tick(n)",
        "resuming",
    ),
    "pool": (
        "with concurrent.futures.ThreadPoolExecutor(1) as pool:\n"
        "    for n in LOOP: pool.submit(lambda n: time.sleep(.01) or print(n, file=out), n); tick(n)",
        "resuming",
    ),
}


@pytest.mark.parametrize("place", [pytest.param("if True", marks=pytest.mark.slow), "def main()"])
@pytest.mark.parametrize("kind", SAME)
def test_what_a_loop_carries_between_its_steps_is_not_lost(tmp_path, kind, place):
    body, expected = SAME[kind]
    source = f"{place}:\n  with freeride.output('out') as out:\n{textwrap.indent(body, '    ')}\n"
    source += "main()" * ("main" in place)
    alone, task = Task(tmp_path / "alone"), Task(tmp_path / "evicted")
    write(alone, source).complete("python task.py", FREERIDE_CHECKPOINT_DIR="")
    said = restarted(task, source)
    assert expected in said and "differ" not in said
    assert task.read("out") == alone.read("out")


DOUBTS = {
    "both the items and the steps change `log`": (
        "log = []\n"
        "for n in freeride.steps((log.append(n) or n for n in range(9)), resume=True): log.append(n); tick(n)"
    ),
    "`db` had an open transaction": (
        "db = sqlite3.connect('db')\ndb.execute('create table if not exists t(n)')\n"
        "for n in LOOP: db.execute('insert into t values(1)'); tick(n)"
    ),
    "`locks` has changed and cannot be saved": (
        "locks = []\nfor n in LOOP: locks.append(threading.Lock()); tick(n)"
    ),
    "the thread writer may": (
        "threading.Thread(target=lambda: time.sleep(99), name='writer', daemon=True).start()\n"
        "for n in LOOP: tick(n)"
    ),
    "enumerate() around steps()": "for _, n in enumerate(freeride.steps(range(9), save, id)): tick(n)",
}


@pytest.mark.parametrize("cause", DOUBTS)
@pytest.mark.slow
@pytest.mark.ci
def test_what_cannot_be_saved_is_named(task, cause):
    assert f"may differ from an undisturbed run's: {cause}" in restarted(task, DOUBTS[cause])


@pytest.mark.parametrize("interval", ["0", "300"])
def test_rows_that_are_appended_one_by_one_and_repeated_are_warned_of(task, interval):
    task.environment["FREERIDE_CHECKPOINT_INTERVAL"] = interval
    source = "for n in LOOP:\n    with open('out', 'a') as out: print(n, file=out)\n"
    assert "lines twice" in restarted(
        task, source + f"    n == 5 and disturbance.once(0, {signal.SIGKILL:d})"
    )


@pytest.mark.parametrize("when", ["scale = int(open('scale').read())", "pass"], ids=["before", "in steps"])
@pytest.mark.parametrize("scale", [1, 2])
def test_a_loop_starts_afresh_if_a_file_that_it_read_has_changed(task, when, scale):
    factor = "scale" if "scale" in when else "int(open('scale').read())"
    write(task, when + PLAIN.replace("print(n,", f"print(n * {factor},")).write("scale", "1")
    task.interrupt("python task.py")
    said = task.write("scale", str(scale)).complete("python task.py")
    assert ("resuming after step 6" if scale == 1 else "scale has changed; to resume all the same") in said
    assert task.read("out").split() == [str(number * scale) for number in range(10)]


def test_a_changed_input_is_passed_over_when_asked_and_the_programs_own_file_is_no_input(task):
    source = (
        "open('scale').read(), open('notes').read()\nfor n in LOOP: open('notes', 'w').write(str(n)); tick(n)"
    )
    write(task, source).write("scale", "1").write("notes", "").interrupt("python task.py")
    said = task.write("scale", "2").complete("python task.py", FREERIDE_RESUME_CHANGED="1")
    assert "scale has changed" in said and "resuming after step 6" in said and "notes" not in said


def test_a_changed_module_of_the_program_is_a_changed_input(task):
    write(task, "from config import scale" + PLAIN.replace("print(n,", "print(n * scale,"))
    task.write("config.py", "scale = 1").interrupt("python task.py")
    assert "config.py has changed" in task.write("config.py", "scale = 10").complete("python task.py")
    assert task.read("out").split() == [str(number * 10) for number in range(10)]


def test_other_data_in_a_dataset_is_warned_of(tmp_path, torch_server):
    source = """
    import torch
    data = torch.utils.data.TensorDataset(torch.arange(10) + int(os.environ["FIRST"]))
    for (n,) in freeride.steps(torch.utils.data.DataLoader(data), resume=True): tick(n)
    """
    task = write(Task(tmp_path, torch_server), source)
    task.interrupt("task.py", FIRST="0")
    assert "TensorDataset holds other data" in task.complete("task.py", FIRST="1")


def test_changed_items_and_an_unusable_folder_take_one_line(task):
    source = (
        "for n in freeride.steps(iter(range(int(os.environ['FREERIDE_FIRST']), 10)), resume=True): tick(n)"
    )
    write(task, source).interrupt("python task.py", FREERIDE_FIRST="0")
    ended = task.run("python task.py", FREERIDE_FIRST="1")
    assert ended.status == 1 and "FreeRide: the first 6 items" in ended.log and "Traceback" not in ended.log
    said = task.complete("python task.py", FREERIDE_FIRST="0", FREERIDE_CHECKPOINT_DIR="task.py/under")
    assert "cannot checkpoint in task.py/under" in said and "Traceback" not in said
