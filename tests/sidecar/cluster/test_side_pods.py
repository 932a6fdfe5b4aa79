from dataclasses import replace

import pytest

from freeride_sidecar.cluster.admission import authorise, claimant
from freeride_sidecar.cluster.kubelet.plugin import Refusal
from freeride_sidecar.cluster.kubelet.pod_resources import Holding
from freeride_sidecar.cluster.side_pods import SidePods, read_placement
from freeride_sidecar.model import Device, Trainer
from tests.sidecar.cluster.builders import CONTAINER_ID, Stored, pod, side_task, uid

TASK = side_task(placed_pod_number=5)
DEVICE = Device(0, "GPU-a", "H100", 80 << 30)
TRAINER = Trainer(uid(1), "team/gpt", ("GPU-a",))
STARTING = pod("side", 5, owner=TASK, state="waiting", phase="Pending")


def slot(name, container="main"):
    return Holding("team", name, container, "freeride.dev/gpu-0", "GPU-a/0")


def check(candidate, trainers=(TRAINER,), device=DEVICE, node="node1"):
    return authorise(node, device, candidate, read_placement(Stored(TASK), candidate), trainers)


@pytest.fixture
def cgroups(tmp_path):
    container = tmp_path / "freezer" / "kubepods" / f"pod{uid(5)}" / CONTAINER_ID
    container.mkdir(parents=True)
    (container / "freezer.state").touch()
    return tmp_path


def test_the_placed_pod_is_admitted():
    assert check(claimant(DEVICE, ["GPU-a/0"], [slot("side")], [STARTING])).pod_uid == uid(5)


def test_a_pod_with_the_same_name_and_owner_but_another_uid_is_refused():
    with pytest.raises(Refusal, match="no SideTask's status names"):
        check(pod("side", 6, owner=TASK, state="waiting", phase="Pending"))


@pytest.mark.parametrize("elsewhere", [{"device": Device(1, "GPU-b", "H100", 1)}, {"node": "node2"}])
def test_the_placed_pod_is_refused_anywhere_else(elsewhere):
    with pytest.raises(Refusal, match="was placed on GPU-a of node1"):
        check(STARTING, **elsewhere)


@pytest.mark.parametrize("trainers", [[], [Trainer(uid(2), "other/job", ("GPU-a",))]])
def test_the_placed_pod_is_refused_once_its_trainer_has_gone(trainers):
    with pytest.raises(Refusal, match="no longer holds"):
        check(STARTING, trainers)


def test_a_finished_holder_of_a_slot_does_not_speak_for_the_next():
    finished = pod("side", 5, owner=TASK, state="terminated", phase="Succeeded")
    intruder = pod("intruder", 6, state="waiting", phase="Pending")
    assert claimant(DEVICE, ["GPU-a/0"], [slot("side"), slot("intruder")], [finished, intruder]) == intruder
    with pytest.raises(Refusal, match="0 unfinished pods"):
        claimant(DEVICE, ["GPU-a/0"], [slot("side")], [finished, intruder])


def test_a_slot_is_for_the_first_container_alone():
    with pytest.raises(Refusal, match="only the first container"):
        claimant(DEVICE, ["GPU-a/0"], [slot("side", "helper")], [STARTING])


def test_a_task_has_no_group_until_its_container_runs(cgroups):
    api = Stored(TASK)
    side_pods = SidePods(api, cgroups)
    assert side_pods.resolve([STARTING], [TRAINER]) == ()

    side_pods.admit(STARTING, read_placement(api, STARTING))
    assert side_pods.resolve([STARTING], [TRAINER])[0].group is None

    (task,) = side_pods.resolve([pod("side", 5, owner=TASK)], [TRAINER])
    assert (task.name, task.memory_bytes, task.leaving) == ("team/resnet", 1 << 30, False)
    assert task.group.address.endswith(CONTAINER_ID)


def test_a_new_sidecar_adopts_placed_pods_and_no_others(cgroups):
    pods = [pod("side", 5, owner=TASK), pod("copy", 6, owner=TASK)]
    assert [task.owner for task in SidePods(Stored(TASK), cgroups).resolve(pods, [TRAINER])] == [uid(5)]


def test_a_deleted_pod_is_told_to_leave_even_when_its_side_task_has_gone(cgroups):
    api = Stored(TASK)
    side_pods = SidePods(api, cgroups)
    side_pods.resolve([pod("side", 5, owner=TASK)], [TRAINER])
    api.resources.clear()
    assert side_pods.resolve([pod("side", 5, owner=TASK, deleting=True)], [TRAINER])[0].leaving


def test_a_task_never_rides_its_trainers_successor(cgroups):
    successor = Trainer(uid(2), "other/job", ("GPU-a",))
    assert SidePods(Stored(TASK), cgroups).resolve([pod("side", 5, owner=TASK)], [successor])[0].leaving


@pytest.mark.parametrize(
    ("holders", "window_seconds"), [({}, 20), ({"GPU-a": uid(1)}, 20), ({"GPU-a": uid(9)}, 0)]
)
def test_a_task_may_checkpoint_only_until_any_other_pod_has_the_device(cgroups, holders, window_seconds):
    (task,) = SidePods(Stored(TASK), cgroups).resolve([pod("side", 5, owner=TASK)], [], lambda: holders)
    assert task.checkpoint_window_ns == window_seconds * 10**9


def test_a_container_that_ended_unseen_has_an_empty_group(tmp_path):
    ended = pod("side", 5, owner=TASK, state="terminated", phase="Succeeded")
    assert SidePods(Stored(TASK), tmp_path).resolve([ended], [TRAINER])[0].group.pids() == frozenset()


def test_a_running_container_without_a_cgroup_is_reported(tmp_path):
    side_pods = SidePods(Stored(TASK), tmp_path)
    side_pods.resolve([pod("side", 5, owner=TASK)], [TRAINER])
    assert "team/side cannot be frozen" in side_pods.problems[0]


def test_a_finished_pod_is_reported_until_the_operator_has_counted_it(tmp_path):
    api, now = Stored(TASK), 0
    side_pods = SidePods(api, tmp_path, lambda: now)
    pods = [pod("side", 5, owner=TASK, state="terminated", phase="Succeeded")]
    side_pods.resolve(pods, [])
    now = 86400
    assert len(side_pods.resolve(pods, [])) == 1

    api.resources, now = [TASK | {"status": {}}], now + 60
    assert side_pods.resolve(pods, []) == ()


def assigned(cgroups, trainers=(TRAINER,), holder=None, first_call=None, **placement):
    stored = side_task(placed_pod_number=5)
    stored["status"]["placements"][0] |= placement
    pods = [pod("side", 5, owner=TASK), pod("own", 7, owner=TASK)]
    (task,) = SidePods(Stored(stored), cgroups).resolve(pods, trainers, lambda: {"GPU-a": holder}, first_call)
    return task


def test_only_a_task_that_can_be_parked_stays_for_its_jobs_next_trainer(cgroups):
    successor, stranger = (Trainer(uid(2), job, ("GPU-a",)) for job in ("team/gpt", "team/other"))
    assert not assigned(cgroups, [successor], hostBytes=1).leaving
    assert assigned(cgroups, [successor]).leaving
    assert assigned(cgroups, [stranger], hostBytes=1).leaving


def test_a_side_task_that_takes_the_device_for_its_own_does_not_cut_a_checkpoint_short(cgroups):
    assert assigned(cgroups, [], holder=uid(7)).checkpoint_window_ns > 0


def test_the_namespace_that_a_job_puts_first_outranks_any_priority(cgroups):
    owner = assigned(cgroups, first_call={"GPU-a": "team"}, priority=-1_000_000)
    assert owner.priority > assigned(cgroups, first_call={"GPU-a": "other"}, priority=1_000_000).priority


def test_a_placement_is_read_again_only_when_its_pod_says_that_it_has_changed(cgroups):
    api, running = Stored(side_task(placed_pod_number=5)), pod("side", 5, owner=TASK)
    side_pods = SidePods(api, cgroups)
    side_pods.resolve([running], [TRAINER])
    api.resources[0]["status"]["placements"][0]["quotaBytes"] = 2 << 30
    quotas = [
        side_pods.resolve([replace(running, notice=each)], [TRAINER])[0].memory_bytes for each in ("", "new")
    ]
    assert quotas == [1 << 30, 2 << 30]


def test_a_pod_that_has_gone_is_reported_a_while_longer_but_gets_no_more_time(cgroups):
    now = 0
    side_pods = SidePods(Stored(TASK), cgroups, lambda: now)
    (before,) = side_pods.resolve([pod("side", 5, owner=TASK)], [TRAINER])
    after = replace(before, leaving=True, checkpoint_window_ns=0)
    assert side_pods.resolve([], [TRAINER]) == (after,)
    now = 9
    assert side_pods.resolve([], [TRAINER]) == (after,)
    now = 10
    assert side_pods.resolve([], [TRAINER]) == ()


def test_a_pod_that_goes_before_it_has_started_has_nothing_to_report(cgroups):
    api = Stored(TASK)
    side_pods = SidePods(api, cgroups)
    side_pods.admit(STARTING, read_placement(api, STARTING))
    assert len(side_pods.resolve([STARTING], [TRAINER])) == 1
    assert side_pods.resolve([], [TRAINER]) == ()
