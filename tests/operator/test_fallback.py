"""A task that moves between bubbles and a device of its own, and what it says of its progress."""

import math
from dataclasses import replace

import pytest

from freeride_operator.objects.charges import Cap
from freeride_operator.objects.logs import LogEnd, LoopReport
from freeride_operator.objects.nodes import Needs, Node
from freeride_operator.placement.own_devices import room_for, to_give_back
from freeride_operator.quotas.allowance import Allowance
from tests.operator import deadline_simulation
from tests.operator.builders import at, pod
from tests.operator.world import Program, Training, World

ALWAYS = [Training(0, math.inf, 0.4)]
GPU = "nvidia.com/gpu"


def world(trainings, program=None, **options):
    fallback = {name: options.pop(name) for name in ("maxWait", "finishWithin", "runTime") if name in options}
    names = "devices", "slots", "allowance", "claim_bound_at"
    cluster = {name: options.pop(name) for name in names if name in options}
    return World(
        program or Program(600), trainings, options | ({"fallback": fallback} if fallback else {}), **cluster
    )


def reasons(run):
    return [each.reason for each in run.status.ended_attempts]


def test_a_task_that_loses_its_trainer_finishes_in_time_on_a_device_and_its_time_is_split():
    run = world([Training(0, 515, 0.4)], finishWithin="1800s").run()
    assert (run.history(), run.status.condition("OnTime").status) == (["bubbles", "own"], "True")
    assert run.now <= 1800
    assert run.status.free_seconds == pytest.approx(200 / 0.85, abs=1)
    assert run.status.paid_seconds == run.paid_seconds == pytest.approx(410, abs=2)
    assert (run.status.progress_percent, run.status.steps) == (100, 100_000)


def test_a_pod_with_its_own_device_is_an_ordinary_one_with_the_same_checkpoints():
    run = world([Training(0, 100, 0.4)], maxWait="0s").run(200)
    harvesting, own = (each["spec"] for each in run.manifests)
    before, after = (
        {each["name"]: each["value"] for each in spec["containers"][0]["env"]} for spec in (harvesting, own)
    )
    assert after.pop("FREERIDE_PROGRESS_INTERVAL")
    assert after.pop("FREERIDE_LOG_PROCESS") == "1"
    assert after == {
        name: before[name] for name in before if "CHECKPOINT" in name or "TASK" in name or "INDEX" in name
    }
    assert own["containers"][0]["resources"]["limits"] == {"memory": "8192Mi", GPU: 1}
    assert "affinity" not in own
    assert run.task.placement_of(run.status.placements[0].pod_uid) is None, "a sidecar would freeze it"


@pytest.mark.parametrize("trainings", [ALWAYS, [Training(0, 600, 0.4), Training(800, math.inf, 0.4)]])
def test_a_task_whose_bubbles_suffice_never_takes_a_device(trainings):
    run = world(trainings, finishWithin="1800s").run()
    assert (set(run.history()), run.status.paid_seconds) == ({"bubbles"}, 0)


def test_a_task_keeps_bubbles_that_will_not_suffice_for_as_long_as_it_safely_can():
    run = world(ALWAYS, Program(3600), finishWithin="6000s").run()
    assert run.status.ended_attempts[0].reason == "FallingBack"
    assert run.status.ended_attempts[0].ended_at > at(1500)
    assert run.paid_seconds < 1.15 * deadline_simulation.least_paid_seconds(run.program, 6000, ALWAYS)
    assert 5500 < run.now <= 6000


def test_a_pace_of_a_few_seconds_on_a_device_is_not_trusted_with_a_deadline():
    run = world([], Program(3600, steps=10_000), finishWithin="3700s")
    assert (run.run(70).status.estimates.own_seconds > 0, run.status.estimates.own_measured) == (True, False)
    assert run.run(300).status.estimates.own_measured
    assert run.status.estimates.own_seconds == pytest.approx(3600, rel=0.03)


def test_a_task_waits_as_long_as_it_said_and_returns_to_bubbles_with_their_room_kept_for_it():
    run = world([Training(1000, math.inf, 0.4)], Program(3000), maxWait="5m")
    assert run.run(299).history() == []
    assert run.run(1000).history() == ["own"]
    assert [claim.device for claim in run.queued.claims] == ["GPU-0"]
    run.run()
    assert (run.history(), reasons(run), run.status.waiting_since) == (
        ["own", "bubbles"],
        ["BubblesSuffice"],
        None,
    )
    assert run.paid_seconds == pytest.approx(703, abs=2)


def test_a_placed_task_that_gets_no_time_has_waited_too():
    run = world([Training(0, math.inf, 1e-30)], Program(600, speed_in_bubbles=math.inf), maxWait="5m").run(
        310
    )
    assert run.history() == ["bubbles", "own"]


def test_a_task_that_cannot_save_is_not_moved_off_its_device_and_takes_one_while_all_its_work_still_fits():
    plain = Program(1000, tells="nothing")
    run = world([Training(500, math.inf, 0.4)], plain, maxWait="0s", checkpoint=None).run()
    assert run.history() == ["own"]
    run = world(
        [Training(0, math.inf, 0.1)], plain, finishWithin="3000s", runTime="1000s", checkpoint=None
    ).run()
    assert (run.history(), run.now <= 3000) == (["bubbles", "own"], True)


@pytest.mark.parametrize("fallback", [{"maxWait": "1s"}, {"maxWait": "1s", "finishWithin": "10h"}])
@pytest.mark.parametrize(
    ("tells", "checkpoint"), [("nothing", None), ("nothing", {"path": "/ckpt"}), ("length", None)]
)
def test_work_that_cannot_be_resumed_stays_on_its_device_however_young(tells, checkpoint, fallback):
    trainings = [Training(28, math.inf, 0.4)]
    run = world(trainings, Program(400, tells=tells), checkpoint=checkpoint, **fallback).run()
    assert (run.history(), run.status.evictions) == (["own"], 0)


def test_a_young_loop_returns_to_bubbles_before_its_first_checkpoint():
    assert world([Training(28, math.inf, 0.4)], maxWait="1s").run().history() == ["own", "bubbles"]


def test_the_plan_for_a_deadline_speaks_of_where_the_task_is_and_of_what_it_cannot_have():
    def plan(trainings, tells="steps", **options):
        run = world(trainings, Program(1000, tells=tells), finishWithin="10h", **options).run(100)
        return run.status.condition("OnTime").message

    none = Allowance({Cap("gpus", f"requests.{GPU}", 0): 0})
    assert "leaves bubbles at" in plan(ALWAYS)
    assert "stays on its own device" in plan([], maxWait="1s")
    assert "waits only briefly for bubbles" in plan([])
    for message in (plan([], maxWait="1s", allowance=none), plan(ALWAYS, allowance=none)):
        assert ("leaves bubbles" in message, "ResourceQuota gpus" in message) == (False, True)
    assert "ResourceQuota gpus" in plan(ALWAYS, "length", allowance=none)
    assert "ResourceQuota" not in plan([], "length", maxWait="1s")


def test_a_task_of_unknown_length_says_so_and_leaves_bubbles_halfway():
    run = world(ALWAYS, Program(1000, tells="steps"), finishWithin="2000s").run(990)
    assert "fallback.runTime" in run.status.condition("OnTime").message
    assert (run.history(), run.run(1010).history()) == (["bubbles"], ["bubbles", "own"])


def test_bubbles_are_not_given_up_for_a_device_that_is_not_there():
    run = world(ALWAYS, finishWithin="800s", devices=0).run(500)
    assert (run.history(), run.status.condition("OnTime").reason) == (["bubbles"], "NoOwnDevice")
    assert (run.run().status.phase, run.status.condition("OnTime").reason) == ("Complete", "Late")


def test_one_pod_queues_for_a_device_until_there_are_bubbles():
    run = world([Training(600, math.inf, 0.4)], maxWait="0s", devices=0, completions=3, parallelism=3).run(
        599
    )
    assert (run.history(), run.status.condition("Running").reason) == (["own"], "Unschedulable")
    assert run.run().history() == ["own", "bubbles", "bubbles", "bubbles"]
    assert (run.status.paid_seconds, run.status.failed) == (0, 0)


def test_a_pod_that_waits_for_its_volume_does_not_lose_its_device_to_bubbles():
    run = world([Training(10, math.inf, 0.4)], maxWait="0s", finishWithin="800s", claim_bound_at=90).run()
    assert (run.history(), run.status.condition("OnTime").reason) == (["own"], "OnSchedule")


def test_a_device_is_taken_only_within_the_namespaces_quota():
    full = Allowance({Cap("gpus", f"requests.{GPU}", 4): 0})
    run = world([], maxWait="0s", allowance=full).run(100)
    assert run.history() == []
    assert "ResourceQuota gpus" in run.status.condition("Placed").message


def test_a_device_is_given_to_a_trainer_and_taken_again_only_after_the_scheduler_has_had_its_turn():
    run = world([], maxWait="0s").run(100)
    run.reclaimed = {run.status.placements[0].pod_uid}
    assert (run.run(101).run(115).history(), reasons(run)) == (["own"], ["TrainerNeedsDevice"])
    assert run.status.ended_attempts[0].log.startswith("step ")
    assert (run.run().history(), run.paid_seconds < 630) == (["own", "own"], True)


@pytest.mark.parametrize("delete_by", [None, at(130)])
def test_the_schedulers_preemption_is_a_trainers_need_even_before_the_pod_is_deleted(delete_by):
    run = world([], maxWait="0s").run(100)
    (process,) = run.processes.values()
    words = "default-scheduler: preempting to accommodate a higher priority pod"
    process.pod, process.stops = replace(process.pod, disruption=words, delete_by=delete_by), 100
    assert (run.run(101).run(115).history(), reasons(run)) == (["own"], ["TrainerNeedsDevice"])


def test_a_sweep_takes_as_many_devices_as_its_deadline_needs():
    run = world(ALWAYS, finishWithin="3000s", completions=8, parallelism=2, devices=2, slots=1).run()
    assert (run.status.succeeded, run.now <= 3000) == (8, True)
    assert run.paid_seconds < 8 * 600


@pytest.mark.parametrize("tells", ["length", "steps", "nothing"])
def test_the_time_left_of_a_sweep_is_within_a_fifth_from_a_quarter_of_the_way_on(tells):
    run, said = world(ALWAYS, Program(40, tells=tells), completions=9, parallelism=2), {}
    while not run.run(run.now + 20).status.completion_time:
        said[run.now] = run.status.time_left_seconds, run.status.progress_percent
    for now, (left, _) in said.items():
        if run.now / 4 <= now <= run.now - 30:
            assert left == pytest.approx(run.now - now, rel=0.2)
    percents = [percent for _, percent in said.values()]
    assert percents == sorted(percents)


def test_a_waiting_task_keeps_its_percent_has_no_time_left_and_writes_nothing():
    run = world([Training(0, 765, 0.4)], finishWithin="100h").run(900)
    status = run.status
    assert (status.progress_percent, status.time_left) == (50, None)
    assert run.run(5000).status == status


def test_hindsight_pays_first_where_there_are_no_bubbles():
    program, trainings = Program(1000, start_seconds=0), [Training(0, 1000, 0.5)]
    least = [
        deadline_simulation.least_paid_seconds(program, allowed, trainings) for allowed in (1000, 1250, 2000)
    ]
    assert least == [1000, 750, 500]
    assert deadline_simulation.least_paid_seconds(program, 2000, [Training(0, 2000, 0.5)]) == 0


@pytest.mark.slow
@pytest.mark.ci
def test_simulated_tasks_meet_their_deadlines_for_little_more_than_hindsight_pays():
    figures = deadline_simulation.summary([deadline_simulation.simulate(seed) for seed in range(30)])
    assert figures["met"] >= 29
    assert 1 <= figures["paid_over_least"] <= 1.15


def said(steps, saved=1):
    return f"FreeRide: progress steps={steps} total=9 saved={saved} loaded=0\n"


def stamped(*lines, since=0):
    return "".join(f"2026-01-01T00:00:{since + n / 1000:012.9f}Z {line}" for n, line in enumerate(lines))


def test_the_last_report_is_found_behind_a_progress_bar_and_among_many_lines_and_is_not_kept():
    end = LogEnd().continued(stamped(said(2), "40%|## |" + said(3), since=7))
    assert (end.report.steps, end.report.at, end.text) == (3, at(7.001), "40%|## |\n")
    end = end.continued(stamped(said(4), *["row\n"] * 5000, since=8))
    assert (end.report.steps, end.text) == (4, "row\n" * 512)


def test_reads_that_overlap_or_are_cut_short_repeat_and_lose_nothing():
    log = stamped("one\n", said(2), "two\n", said(3))
    end = LogEnd().continued(log[:-5])
    assert (end.report.steps, end.text) == (2, "one\ntwo\n")
    end = end.continued(log).continued(log)
    assert (end.report.steps, end.text) == (3, "one\ntwo\n")


def test_reports_do_not_crowd_a_quiet_programs_lines_out_of_the_kept_end():
    reports = [said(step) for step in range(100)]
    end = LogEnd().continued(stamped("start\n", *reports, "late\n"))
    end = end.ended(("".join(reports) + "late\n" + said(101, 101) + "saved\n")[-2048:])
    assert (end.text, end.report.saved) == ("start\nlate\nsaved\n", 101)
    assert end.ended("other\n").text == "other\n"


@pytest.mark.parametrize(
    ("report", "killed", "words"),
    [
        (LoopReport(70, 90, 70, 0), False, None),
        (
            LoopReport(70, 90, 20, 0),
            False,
            "had done 70 steps and saved 20: its log shows no later checkpoint",
        ),
        (LoopReport(70, 90, 20, 0), True, "had done 70 steps and saved 20: it was killed"),
        (None, True, "may not have saved its work: it was killed"),
        (None, False, None),
    ],
)
def test_work_that_is_lost_with_a_device_is_told_once(report, killed, words):
    run = world([], Program(600, tells="nothing"), maxWait="0s").run(30)
    (placement,) = run.status.placements
    run.logs[placement.pod], run.reclaimed = LogEnd(report=report, killed=killed), {placement.pod_uid}
    assert reasons(run.run(100)) == ["TrainerNeedsDevice"]
    lost = [each.message for each in run.events if each.reason == "WorkLost"]
    assert [words in each for each in lost] == [True] * bool(words)


@pytest.mark.parametrize(("tells", "notes"), [("nothing", 1), ("length", 0)])
def test_a_pod_on_its_own_device_says_why_it_has_no_progress(tells, notes):
    run = world([], Program(600, tells=tells), maxWait="0s").run(300)
    assert [each.reason for each in run.events].count("NoProgressReported") == notes
    assert ("redirected" in run.status.placements[0].message) == bool(notes)


def test_only_the_newest_pods_that_a_waiting_trainer_needs_give_their_devices_back():
    pods = [pod(name, requests={GPU: 1}, created_at=at(number)) for number, name in enumerate("abc")]
    nodes = [(Node("tainted", cordoned=True), {GPU: 8}, []), (Node("node"), {GPU: 1}, pods)]
    assert [to_give_back([Needs({GPU: count})], nodes) for count in (1, 3, 5)] == [
        set(),
        {"b-uid", "c-uid"},
        set(),
    ]
    assert to_give_back([Needs({GPU: 1})] * 2, nodes) == {"c-uid"}
    assert room_for(Needs({GPU: 1}), [each[:2] for each in nodes]) == 1
