"""What the plugin makes of resources. e2e/ tests it against real API servers."""

import json
import subprocess
import sys

import pytest

from freeride_api import task_logs
from freeride_api.fields import Condition
from freeride_api.job import JobStatus, Savings, Stage
from freeride_api.node import Bubble, DeviceReport, HarvestNode, MpsReport, NodeStatus
from freeride_api.quantity import GIB
from freeride_api.task import EndedAttempt, Obstacle, Placement, TaskStatus
from freeride_cli.errors import UserError
from freeride_cli.plugin import attempts, checks, display, explain, resources, status, top
from freeride_cli.plugin.checks import Result
from freeride_cli.plugin.kubectl import Kubectl
from tests.operator.builders import START, job, task

GPU = DeviceReport(index=0, id="GPU-a", state="Free")
HEALTHY = NodeStatus(
    backend="nvidia", freezer="cgroup-v2", launch_gate=True, mps=MpsReport(healthy=True), devices=(GPU,)
)


def condition(kind, holds, reason, message=""):
    return Condition(
        type=kind,
        status=str(holds),
        reason=reason,
        message=message,
        observed_generation=1,
        last_transition_time=START,
    )


def stage(number, state="Ready"):
    return Stage(
        stages=(number,),
        pod=f"gpt-{number}",
        node="node1",
        device=f"GPU-{number}",
        state=state,
        bubbles=(Bubble(kind="recv", seconds=0.12, share=0.25),),
        bubble_share=0.25,
        offered_bytes=9 * GIB,
        free_bytes=5 * GIB,
    )


def training(*stages, message="1 of 1 reported devices offer their bubbles", **fields):
    harvesting = condition("Harvesting", True, "BubblesOffered", message)
    return job().but(status=JobStatus(phase="Running", conditions=(harvesting,), stages=stages, **fields))


def node(**changes):
    return HarvestNode(metadata={"name": "node1"}, status=HEALTHY.but(**changes))


def shown(renderable):
    console = display.console()
    with console.capture() as capture:
        console.print(renderable)
    return [" ".join(line.split()) for line in capture.get().splitlines()]


def test_status_estimates_the_offer_before_any_side_task_runs():
    lines = shown(status.render(status.build([training(stage(0), stage(1), stage(2, "Free"))], []), "team"))

    assert "1 node1 Ready 25% 120 ms recv 5Gi/9Gi 0 -" in lines
    assert "On offer: 365 device-hours a month." in lines
    assert "No side tasks in namespace team." in lines


def test_status_puts_what_was_paid_beside_what_was_gained():
    prices = {"training_price_per_hour": 2, "side_price_per_hour": 2}
    savings = Savings(
        time_increase=0.004, cost_saving=0.2, bubble_seconds=9000, harvested_seconds=7200, **prices
    )

    lines = shown(status.render(status.build([training(stage(0), savings=savings)], [task()]), None))

    assert "Gained: 2.0 h of device time, from 2.5 h of bubbles; cost saving 20.0%." in lines
    assert "Paid: time increase 0.4%; budget 1%." in lines


def test_status_names_the_overheads_parts_and_calls_a_faster_trainer_noise():
    prices = {"training_price_per_hour": 2, "side_price_per_hour": 2}
    overhead = {"ration": 30, "new": 10, "rest": 0}
    savings = Savings(
        time_increase=-0.112, bubble_seconds=100, harvested_seconds=60, overhead_seconds=overhead, **prices
    )

    lines = shown(status.render(status.build([training(stage(0), savings=savings)], [task()]), None))

    assert "Paid: time increase within noise; budget 1%." in lines
    assert "Overhead, of all bubble time: 30% ration (to keep the budget), 10% new." in lines


def test_explain_lists_each_device_and_shows_messages_as_plain_text():
    obstacle = Obstacle(
        node="n", device="GPU-a", job="team/gpt", reason="NoFreeSlot", message="[red]full\x1b[2J"
    )
    conditions = (
        condition("Running", False, "PodsStarting"),
        condition("Placed", False, "NoFreeSlot", "[/]"),
    )
    waiting = task().but(status=TaskStatus(conditions=conditions, obstacles=(obstacle,)))

    lines = shown(explain.render(explain.build(waiting)))

    assert "NoFreeSlot: [/]" in lines
    assert "n GPU-a team/gpt NoFreeSlot [red]full [2J" in lines


@pytest.mark.parametrize(
    ("phase", "reason", "final"),
    [
        ("Complete", "Completed", True),
        ("Failed", "BackoffLimitExceeded", True),
        ("Failed", "InvalidTemplate", False),
        ("Running", "PodsRunning", False),
    ],
)
def test_explain_says_when_an_edit_will_not_run_a_task_again(phase, reason, final):
    report = explain.build(task()) | {"phase": phase, "reason": reason}
    assert any("no edit runs it again" in line for line in shown(explain.render(report))) == final


def test_explain_points_to_doctor_when_the_operator_has_written_nothing():
    assert "kubectl freeride doctor" in explain.build(task())["message"]


def test_a_name_in_two_namespaces_needs_a_choice():
    with pytest.raises(UserError, match=r"\(a/gpt, b/gpt\); choose with -n"):
        resources.named("job", "gpt", None, [job(namespace="a"), job(namespace="b")])


def test_a_healthy_node_passes_every_check():
    results = {each.check: each.result for each in checks.of_report(node())}

    assert results == dict.fromkeys(("driver", "cgroups", "mps"), Result.OK)


@pytest.mark.parametrize(
    ("changes", "check", "cause", "remedy"),
    [
        ({"devices": (), "message": "NVML: no driver"}, "driver", "NVML: no driver", "nvidia-smi"),
        ({"devices": (GPU.but(state="Faulted", message="MIG"),)}, "driver", "GPU-a: MIG", "switch off MIG"),
        ({"freezer": ""}, "cgroups", "no cgroup freezer", "cgroup v2"),
        ({"mps": MpsReport(healthy=False, message="silent")}, "mps", "silent", "freeride-mps"),
        ({"launch_gate": False}, "launch gate", "pause late", "make images"),
        ({"devices": (), "problems": ("no socket; set kubeletDir",)}, "node", "no socket", "set kubeletDir"),
        ({"launch_gate": False, "limits": ("noexec; set gateDir",)}, "node", "noexec", "set gateDir"),
        ({"devices": (GPU.but(problem="shared; stop it"),)}, "side pods' GPUs", "GPU 0: shared", "stop it"),
    ],
)
def test_each_fault_of_a_node_comes_with_its_remedy(changes, check, cause, remedy):
    (finding,) = (each for each in checks.of_report(node(**changes)) if each.result is not Result.OK)

    assert finding.check == check
    assert cause in finding.message
    assert remedy in finding.remedy


@pytest.mark.parametrize(
    ("missing", "remedy"),
    [
        ("freeride.dev/gpu-0", "kubeletDir"),
        ("freeride.dev/link", "freeride-link pod"),
        ("nvidia.com/gpu", "NVIDIA's device plugin"),
    ],
)
def test_a_resource_that_the_kubelet_lacks_is_traced_to_its_plugin(missing, remedy):
    offered = {"freeride.dev/link": "64", "freeride.dev/gpu-0": "4", "nvidia.com/gpu": "1"}

    finding = checks.of_registration(node(), offered | {missing: "0"})

    assert (finding.result, finding.message) == (Result.FAILED, f"the kubelet does not offer {missing}")
    assert remedy in finding.remedy


def test_a_pod_that_is_not_ready_and_a_daemon_set_without_pods_both_fail():
    labels = {"app.kubernetes.io/component": "operator"}
    pod = {"metadata": {"name": "op", "namespace": "system", "labels": labels}, "status": {}}

    findings = {each.check: each for each in checks.of_pods([pod])}

    assert {each.result for each in findings.values()} == {Result.FAILED}
    assert "describe pod -n system op" in findings["operator"].remedy
    assert "nodeSelector" in findings["sidecar"].remedy


def test_one_silent_stage_fails_the_hook_check_of_a_harvested_job():
    (finding,) = checks.of_hook(training(stage(0), stage(1, "NoSignals")))

    assert (finding.result, finding.message) == (Result.FAILED, "no signals from gpt-1")


def test_top_outlives_a_failed_reading(capsys):
    answers = iter([{"n": 1}, None, {"n": 3}])

    def read():
        if answer := next(answers):
            return answer
        raise UserError("away")

    top.follow(read, None, interval_seconds=0, count=3)

    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [
        {"n": 1},
        {"error": "away"},
        {"n": 3},
    ]


def test_a_missing_kubectl_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(UserError, match="kubectl is not on PATH"):
        Kubectl().default_namespace()


def test_the_command_starts_without_the_libraries_that_only_clusters_need():
    program = "import sys, freeride_cli.app; print(*sys.modules)"

    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout

    assert not {"kopf", "kubernetes", "pydantic"} & set(loaded.split())


def test_doctor_says_what_an_unready_pod_waits_for():
    labels = {"app.kubernetes.io/component": "sidecar"}
    pod = {
        "metadata": {"name": "sidecar-a", "namespace": "system", "labels": labels},
        "status": {"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]},
    }
    (finding,) = (each for each in checks.of_pods([pod]) if each.check == "sidecar")
    assert finding.message == "not ready: sidecar-a (ImagePullBackOff)"


def placed(**fields):
    place = {"node": "node1", "device": "GPU-a", "device_index": 0, "job": "team/gpt", "trainer_pod_uid": "t"}
    return Placement(index=0, pod="side-0", quota_bytes=GIB, placed_at=START, **place | fields)


def test_status_and_explain_show_progress_free_and_paid_time_and_where_each_pod_is():
    parked = placed(steps=5, total_steps=10, parked={"reason": "Exclusive", "message": "the trainer asked"})
    running = task().but(
        status=TaskStatus(
            phase="Running",
            conditions=(condition("OnTime", False, "Late", "it needs 4m"),),
            completed="2/6",
            failed_indexes="1",
            progress_percent=58,
            time_left_seconds=250,
            free_seconds=7200,
            paid_seconds=90,
            finish_by=START,
            placements=(parked, placed(own_device=True, job="", device="")),
        )
    )

    *_, row, failed, late = shown(status.render(status.build([], [running]), None))
    lines = shown(explain.render(explain.build(running)))

    assert "58% (2/6) 4m10s 2h/1m30s" in row
    assert row.endswith("team/gpt on node1 (parked); own device on node1")
    assert failed.endswith("failed indexes: 1.") and late.endswith("Late: it needs 4m.")
    assert "Progress: 58%, 4m10s left." in lines
    assert "Device time: 2.0 h free, in bubbles; 90 s paid, on devices of its own." in lines
    assert "side-0 node1 GPU-a Parked 5/10 1Gi the trainer asked" in lines
    assert any(line.startswith("side-0 node1 its own") for line in lines)


def test_a_stage_that_is_still_learning_offers_nothing():
    assert status.build([training(stage(0, "WarmingUp"))], [])["jobs"][0]["deviceHoursAMonth"] == 0


@pytest.mark.parametrize(
    ("seen", "end", "rest"),
    [
        ("", "a\nb\n", "a\nb\n"),
        ("one\ntwo\n", "ne\ntwo\nsaved\n", "saved\n"),
        ("one\ntwo\n", "two", ""),
        ("two\n", "one\ntwo\nsaved\n", "saved\n"),
        ("one\n", "nine\nten\n", "nine\nten\n"),
    ],
)
def test_the_kept_end_of_a_log_repeats_no_line_that_was_followed(seen, end, rest):
    assert task_logs.unseen(seen, end) == rest


def test_attempts_are_in_the_order_of_their_ends_and_only_the_tasks_own():
    def pod(name, state, owner):
        metadata = {"name": name, "labels": {"freeride.dev/index": "0"}, "ownerReferences": [{"uid": owner}]}
        statuses = {"containerStatuses": [{"name": "main", "state": state}]}
        return {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}, "status": statuses}

    evicted = EndedAttempt(index=0, pod="evicted", reason="TrainerEnded", ended_at=START)
    ours, failed = task().metadata.uid, {"terminated": {"exitCode": 1, "finishedAt": "2001-01-01T00:00:00Z"}}
    pods = [
        pod("now", {"running": {}}, ours),
        pod("failed", failed, ours),
        pod("next", {"waiting": {}}, ours),
    ]
    pods.append(pod("forged", {"running": {}}, "another"))

    found = attempts.of_task(task().but(status=TaskStatus(ended_attempts=(evicted,))), pods)

    assert [(each.pod, each.running) for each in found] == [
        ("failed", False),
        ("evicted", False),
        ("now", True),
    ]


def test_a_finished_job_shows_its_gains_its_exact_budget_and_why_a_figure_is_missing():
    savings = Savings(bubble_seconds=9, harvested_seconds=7, training_price_per_hour=2, side_price_per_hour=2)
    stopped = (condition("Harvesting", False, "NotRunning"),)
    ended = job().but(status=JobStatus(phase="Complete", conditions=stopped, savings=savings))
    ended = ended.but(spec=ended.spec.but(harvest=ended.spec.harvest.but(max_slowdown_percent=0.01)))

    lines = shown(status.render(status.build([ended], []), None))

    assert lines[1].startswith("Gained: 7 s")
    assert lines[2:4] == [
        "Paid: time increase unknown; budget 0.01%.",
        "Its iterations were too few or too uneven to show what side work costs.",
    ]
