"""The MPS pod and the sidecar's side of it, with real processes and the stand-in for NVIDIA's program."""

import os
import shutil
import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from freeride_sidecar.cluster import node_mps
from freeride_sidecar.cluster.mps_daemon import Supervisor
from freeride_sidecar.cluster.node_mps import NodeMps
from freeride_sidecar.host import mps
from freeride_sidecar.host.mps_pipes import MpsPipes
from freeride_sidecar.host.mps_watch import MpsWatch
from freeride_sidecar.model import DeviceError
from tests.waiting import until

STAND_IN = Path(__file__).parents[2] / "faults/stand_ins" / mps.PROGRAM
ME = frozenset([os.getpid()])


class Node:
    def __init__(self, folder):
        self.pipes, self.logs, self.program = (
            MpsPipes(folder / "pipes"),
            folder / "logs",
            folder / mps.PROGRAM,
        )
        self.pipes.root.mkdir(0o755)
        self.mps, self.stop = NodeMps(self.pipes, start_seconds=60), threading.Event()
        self.pod = threading.Thread(target=Supervisor(self.pipes, self.logs, self.stop, list, 0.02).run)
        shutil.copy(STAND_IN, self.program)

    def start(self):
        self.pod.start()
        until(lambda: self.pipes.supervised)

    def use(self, *gpus):
        self.mps.follow(dict.fromkeys(gpus), set())
        until(lambda: not any(map(self.mps.problem, gpus)), "the daemons")

    def read(self, name, file):
        return until(lambda: (self.pipes.root / name / file).read_text().strip())

    def pid(self, name):
        return int(self.read(name, "pid"))

    def client(self, name):
        """This process, while the file is there."""
        return self.pipes.root / name / "clients" / str(os.getpid())


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("NODE_NAME", raising=False)
    node = Node(tmp_path)
    yield node
    node.stop.set()
    for client in node.pipes.root.glob("**/clients/*"):
        client.unlink()
    if node.pod.ident:
        node.pod.join()


def test_each_gpu_in_use_has_its_own_daemon_and_an_idle_node_has_none(node):
    node.start()
    node.use("GPU-a", "GPU-b")
    assert [node.read(gpu, "control") for gpu in ("GPU-a", "GPU-b")] == [
        "-f -multiuser-server GPU-a",
        "-f -multiuser-server GPU-b",
    ]
    pids = node.pid("GPU-a"), node.pid("GPU-b")

    node.use()

    until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "the daemons to quit")


def test_an_old_driver_is_not_given_the_flag_that_it_refuses(node):
    node.program.write_text(node.program.read_text().replace("|-multiuser-server", ""))
    node.start()
    node.use("GPU-a")
    assert node.read("GPU-a", "control") == "-f GPU-a"


def test_a_daemon_that_cannot_start_is_quoted_and_tried_again(node):
    node.program.write_text("#!/bin/sh\necho no device file\nexit 1\n")
    node.start()
    node.mps.follow({"GPU-a": None}, set())
    until(lambda: "no device file" in node.mps.problem("GPU-a"))

    shutil.copy(STAND_IN, node.program.with_name("new")).replace(node.program)

    node.use("GPU-a")
    assert node.mps.control_of("GPU-a").alive()


@pytest.mark.parametrize("fault", ["killed", "GPU fault"])
def test_a_broken_daemon_is_replaced_and_the_next_gpus_is_left_alone(node, fault):
    node.start()
    node.use("GPU-a", "GPU-b")
    broken, other = node.pid("GPU-a"), node.pid("GPU-b")

    if fault == "killed":
        os.kill(broken, signal.SIGKILL)
    else:
        (node.pipes.root / "GPU-a/fault").touch()

    until(lambda: node.pid("GPU-a") != broken and node.mps.control_of("GPU-a").alive())
    assert node.pid("GPU-b") == other


def test_an_ending_pod_serves_its_clients_to_their_end_and_takes_no_new_trainer(node):
    node.start()
    node.use("GPU-a", "GPU-b")
    node.client("GPU-a").touch()

    node.stop.set()

    until(lambda: not node.pipes.listens("GPU-b"))
    assert node.mps.control_of("GPU-a").clients().keys() == ME
    assert node.mps.start_for_trainer("0") is None
    node.mps.probe()
    assert not node.mps.report.healthy
    node.client("GPU-a").unlink()
    node.pod.join()


def test_a_shared_trainers_daemon_serves_all_its_gpus_for_as_long_as_it_may_be_held(node, monkeypatch):
    node.start()
    folder = node.mps.start_for_trainer("7")
    node.mps.follow({}, set())  # the kubelet does not list it yet
    monkeypatch.setattr(node_mps, "_UNLISTED_SECONDS", 0)
    node.mps.follow({}, None)  # the kubelet is away
    node.mps.follow({}, {"7"})  # its container has yet to start
    node.mps.follow({"GPU-a": "7", "GPU-b": "7"}, {"7"})

    assert {node.mps.control_of(gpu).pipe_dir for gpu in ("GPU-a", "GPU-b")} == {folder}
    assert node.read(folder.name, "control") == "-f -multiuser-server"

    node.mps.follow({}, set())
    until(lambda: not folder.exists())


def test_a_shared_trainer_starts_without_mps_if_its_daemon_cannot(node):
    node.program.write_text("#!/bin/sh\nexit 1\n")
    node.start()
    assert node.mps.start_for_trainer("0") is None
    assert not node.pipes.wanted()


def test_the_single_daemon_of_release_0_1_serves_until_its_pod_is_replaced(node):
    node.pipes.root.chmod(0o1777)
    with mps.MpsDaemon(node.pipes.root, node.logs, multiuser=True):
        node.use("GPU-a")
        node.mps.probe()
        assert node.mps.report.healthy
        assert node.mps.control_of("GPU-a").pipe_dir == node.mps.start_for_trainer("0") == node.pipes.root
        (node.pipes.root / "GPU-a").symlink_to(node.logs)  # its clients could write there

    node.start()
    node.use("GPU-a")

    assert node.mps.control_of("GPU-a").alive()
    assert not (node.pipes.root / "GPU-a").is_symlink()


def complaint(watch, control):
    try:
        watch.unattached(control, ME)
    except DeviceError as error:
        return str(error)
    return ""


def test_a_hung_daemon_faults_its_gpu_alone_and_holds_up_no_eviction_elsewhere(node):
    hung, sound = (mps.MpsDaemon(node.pipes.root / gpu, node.logs / gpu) for gpu in ("GPU-a", "GPU-b"))
    watches = MpsWatch(), MpsWatch()
    with hung, sound:
        node.client("GPU-b").touch()
        os.kill(node.pid("GPU-a"), signal.SIGSTOP)
        try:
            assert "does not answer" in until(lambda: complaint(watches[0], hung.control))
            until(lambda: not watches[1].unattached(sound.control, ME), "the other GPU's client to count")
            assert node.pipes.release(ME)
            assert node.read("GPU-b", "terminated") == str(os.getpid())
        finally:
            os.kill(node.pid("GPU-a"), signal.SIGCONT)
            with suppress(FileNotFoundError):
                node.client("GPU-b").unlink()
        until(lambda: not complaint(watches[0], hung.control), "the GPU to recover")
