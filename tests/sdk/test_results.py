"""Results are written exactly once, and a task has time to write them."""

import signal

import pytest

import freeride

ROWS = "header\n" + "".join(f"row {number} é\n" for number in range(10)) + "footer\n"


def inference(opener, number):
    return f"""
    import freeride, disturbance
    with {opener} as out:
        out.write("header\\n") if out.tell() == 0 else None
        for number in freeride.steps(range(10), resume=True):
            out.write(f"row {{number}} é\\n")
            if number == 5:
                out.flush() if "'a'" not in "{opener}" else None
                disturbance.once(0, {number:d})
        out.write("footer\\n")
    """


@pytest.fixture
def task(task):
    task.environment["FREERIDE_CHECKPOINT_INTERVAL"] = "0"
    return task


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_each_row_is_written_once_over_an_older_and_longer_result(task, number):
    task.write("out", "older\n" * 100).write("infer.py", inference("freeride.output('out')", number))
    task.interrupt("python infer.py")
    assert "resuming after step" in task.complete("python infer.py")
    assert task.read("out") == ROWS


@pytest.mark.parametrize("content", ["", "header\n" + "other work's rows\n" * 10])
def test_a_result_that_was_lost_or_changed_meanwhile_is_made_again(task, content):
    task.write("infer.py", inference("freeride.output('out')", signal.SIGTERM)).interrupt("python infer.py")
    assert "no longer holds what it did" in task.write("out.partial", content).complete("python infer.py")
    assert task.read("out") == ROWS


def test_a_start_that_fails_before_its_loop_keeps_the_rows(task):
    source = inference("freeride.output('out')", signal.SIGTERM).replace(
        "if out.tell() == 0", "if int(input())"
    )
    task.write("infer.py", source).interrupt("echo 1 | python infer.py")
    assert task.run("echo x | python infer.py").status == 1
    assert "resuming after step 6" in task.complete("echo 1 | python infer.py")
    assert task.read("out") == ROWS


def test_a_file_that_the_program_empties_makes_it_start_afresh_and_name_the_remedy(task):
    task.write("infer.py", inference("open('out', 'w')", signal.SIGTERM)).interrupt("python infer.py")
    assert "freeride.output" in task.complete("python infer.py")
    assert task.read("out") == ROWS


def test_a_file_that_the_program_appends_to_loses_no_buffered_row(task):
    task.write("infer.py", inference("open('out', 'a')", signal.SIGKILL)).interrupt("python infer.py")
    assert "resuming after step 5" in task.complete("python infer.py")
    assert task.read("out") == ROWS


def test_rows_that_will_be_there_twice_are_warned_of(task):
    source = inference("open('out', 'a', buffering=1)", signal.SIGKILL)
    task.write("infer.py", source).interrupt("python infer.py")
    assert "some of its lines twice" in task.complete("python infer.py")


def test_a_side_task_class_and_a_later_loop_share_a_binary_result(task):
    source = """
    import freeride, disturbance
    class Count(freeride.SideTask):
        done = 0
        def step(self):
            self.done += out.write(b"%d" % self.done)
            return self.done < 4
        def save(self, path): path.write_text(str(self.done))
        def load(self, path): self.done = int(path.read_text())
    with freeride.output("out", "wb") as out:
        freeride.run(Count())
        for letter in freeride.steps("abcd", resume=True):
            out.write(letter.encode())
            if letter == "b":
                disturbance.once(0)
    """
    task.write("two.py", source).interrupt("python two.py")
    assert task.complete("python two.py").count("resuming") == 2
    assert task.read("out") == "0123abcd"


def test_misuse_of_an_output_is_refused(task):
    with pytest.raises(ValueError, match="'w' or 'wb'"):
        freeride.output(task.folder / "out", "a")
    task.write(
        "late.py", "import freeride\nfor _ in freeride.steps([1], resume=True): freeride.output('out')"
    )
    assert "call it before" in task.run("python late.py").log


AFTER_THE_LOOP = """
import sys, freeride, disturbance
for number in freeride.steps(range(3), resume=True):
    print("step", number)
    if number == 2 and sys.argv[1] == "in":
        disturbance.once(0)
disturbance.once(0, int(sys.argv[2]))
print("published")
"""


def test_sigterm_after_the_loop_leaves_time_to_write_the_results(task):
    assert "published" in task.write("task.py", AFTER_THE_LOOP).complete("exec python task.py after 15")


@pytest.mark.parametrize("moment", ["after 9", "in 15"])
def test_a_task_that_ends_before_its_results_are_written_repeats_no_step(task, moment):
    del task.environment["FREERIDE_CHECKPOINT_INTERVAL"]
    said = task.write("task.py", AFTER_THE_LOOP).interrupt(f"exec python task.py {moment}")
    assert "published" not in said
    said = task.complete(f"exec python task.py {moment}")
    assert "resuming after step 3" in said and "step 0" not in said and "published" in said


def test_without_a_sidecar_the_time_after_sigterm_is_bounded(task):
    shorter = "import freeride\nfreeride.stop_requests._GRACE_WITHOUT_SIDECAR_SECONDS = 0.01"
    task.write("task.py", shorter + AFTER_THE_LOOP + "import signal; signal.pause()")
    assert task.run("exec python task.py after 15").status == 75


def test_checkpoints_need_no_rename_no_overwriting_and_no_sync_of_a_folder(task):
    object_store = """
import errno, fcntl, os, sys
def unsupported(*_): raise OSError(errno.ENOSYS, "Function not implemented")
def refuse(event, arguments):
    if event in ("os.rename", "os.link", "os.symlink") and "checkpoints" in str(arguments[0]):
        unsupported()
    if event == "open" and "checkpoints" in str(arguments[0]) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        os.path.exists(arguments[0]) and unsupported()
sys.addaudithook(refuse)
os.fsync = fcntl.flock = unsupported
"""
    task.write("task.py", object_store + AFTER_THE_LOOP).interrupt("python task.py after 9")
    assert "resuming after step 3" in task.complete("python task.py after 9")
    assert "of a run that finished" in task.complete("python task.py after 9")
    assert len(list(task.checkpoints.iterdir())) == 1
