"""A pod with a device of its own leaves as one in bubbles does."""

import gzip
import signal
import sys

import pytest

from freeride_api import names
from freeride_cli.local.child import Child, shell
from freeride_sidecar.cluster.own_devices import Departure
from freeride_sidecar.cluster.pods import Pod
from tests.sidecar.test_grace import FIT, LINES
from tests.waiting import until

LOOP = """
import time, freeride
def save(path):
    path.touch()
    open("saved", "w").write(str(step))
for step in freeride.steps(range(10**6), save, print):
    print(step)
    open("ready", "w")
    time.sleep(0.01)
"""
ENVIRONMENT = {names.CHECKPOINT_DIR_ENV: "checkpoints", names.PROGRESS_INTERVAL_ENV: "3"}


def evict(folder, line, source, *, kubelet=False):
    (folder / "fit.py").write_text(source)
    child = Child(shell(line.replace("FIT", f"{sys.executable} fit.py")), ENVIRONMENT, working_dir=folder)
    try:
        until((folder / "ready").exists, "the program")
        departure = Departure(child.group)
        if kubelet:
            child.process.send_signal(signal.SIGTERM)
        until(lambda: departure.follow() or child.process.poll() is not None, "its end")
    finally:
        child.clean_up()
    assert not (folder / "published").exists()


@pytest.mark.parametrize("line", ["and", "nested shells", "a trap that passes it on", "a python driver"])
def test_a_plain_program_saves_on_one_signal_and_the_next_command_never_runs(tmp_path, line):
    evict(tmp_path, LINES[line], FIT)
    assert (tmp_path / "saved").read_text() == "1"


def test_the_first_process_gets_only_the_kubelets_signal(tmp_path):
    evict(
        tmp_path,
        "exec FIT",
        FIT.replace('open("ready", "w")', 'open("ready", "w"); time.sleep(0.3)'),
        kubelet=True,
    )
    assert (tmp_path / "saved").read_text() == "1"


def test_a_loop_checkpoints_under_a_driver_that_passes_no_signal_on(tmp_path):
    driver = LINES["a python driver"].replace(
        "import subprocess", "import signal; signal.signal(15, print); import subprocess"
    )
    evict(tmp_path, driver, LOOP, kubelet=True)
    assert (tmp_path / "saved").exists()


def test_a_filter_behind_a_loop_gets_all_that_was_saved(tmp_path):
    evict(tmp_path, "FIT | gzip >rows; : >published", LOOP)
    assert gzip.decompress((tmp_path / "rows").read_bytes()).split()[-1] == (tmp_path / "saved").read_bytes()


def test_a_program_with_nothing_to_save_keeps_no_trainer_waiting(tmp_path):
    evict(tmp_path, LINES["then"], "import time; open('ready', 'w'); time.sleep(3600)")


@pytest.mark.parametrize(
    ("kind", "resource", "own"),
    [
        (names.TASK_KIND, names.NVIDIA_RESOURCE, True),
        (names.TASK_KIND, names.CPU_DEVICE_RESOURCE, True),
        (names.TASK_KIND, names.slot_resource(0), False),
        (names.JOB_KIND, names.NVIDIA_RESOURCE, False),
    ],
)
def test_neither_a_trainer_nor_a_pod_in_bubbles_is_taken_for_one(kind, resource, own):
    owner = {"apiVersion": names.API_VERSION, "kind": kind, "name": "a", "uid": "1", "controller": True}
    metadata = {"name": "a-0", "namespace": "team", "uid": "2", "ownerReferences": [owner]}
    spec = {"containers": [{"name": "main", "resources": {"limits": {resource: "1"}}}]}
    assert Pod.from_json({"metadata": metadata, "spec": spec}).own_device is own
