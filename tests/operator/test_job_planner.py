from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freeride_api.names import Backend, Reason
from freeride_api.node import Bubble, DeviceReport
from freeride_operator.jobs.planner import plan_job
from freeride_operator.jobs.view import HeldDevice, JobView
from freeride_operator.objects.nodes import Absence, Node
from freeride_operator.objects.pods import Trouble
from freeride_operator.settings import Settings
from tests.operator.builders import START, at, exited, job, pod

LINK = "freeride.dev/link"
UNSCHEDULABLE = Trouble(Reason.UNSCHEDULABLE, f"Insufficient {LINK}, Insufficient nvidia.com/gpu", START)


class Run:
    """A job whose plans are carried out on a dict of pods."""

    def __init__(self, backend=Backend.NVIDIA, **spec):
        self.job, self.settings = job(**spec), Settings(backend=backend)
        self.pods, self.room, self.devices, self.seconds = {}, [], (), 0
        self.absences = {}
        self.settle()

    @property
    def status(self):
        return self.job.status

    def step(self, writes=None):
        """Carries out one plan, or only its first writes. Returns the plan if it asks for nothing."""
        view = JobView(tuple(self.pods.values()), self.devices, True, None, lambda: self.room, self.absences)
        plan = plan_job(self.job, view, self.settings, at(self.seconds))
        if plan.status == self.status and not plan.acts:
            return plan
        self.job = self.job.but(status=plan.status)
        self.pods |= {each.name: replace(each, stopping=True) for each in plan.stop}
        for subject in (*plan.delete, *plan.create)[:writes]:
            if isinstance(subject, dict):
                name = subject["metadata"]["name"]
                assert name not in self.pods
                self.pods[name] = pod(name, linked=LINK in str(subject), created_at=at(self.seconds))
            elif subject.phase == "Running":
                self.pods[subject.name] = replace(subject, delete_by=at(self.seconds + 30))
            else:
                del self.pods[subject.name]
        return None

    def settle(self, seconds=None):
        self.seconds = self.seconds if seconds is None else seconds
        for _ in range(5):
            if plan := self.step():
                return plan
        raise AssertionError("the planner does not come to rest")

    def change(self, *indexes, **fields):
        for name in [self.status.workers[index].pod for index in indexes]:
            self.pods[name] = replace(self.pods[name], **fields)
        return self.settle()


def node(gpus_free, link):
    return Node("a", allocatable={LINK: link}), {"pods": 10, "nvidia.com/gpu": gpus_free, LINK: link}


def test_new_workers_wait_for_the_old_to_stop_but_not_for_a_lost_node():
    run = Run(workers=2)
    run.change(0, 1, phase="Running")
    plan = run.change(0, **exited(1))
    assert len(run.pods) == 1
    assert plan.wake_at == at(60)
    run.settle(60)
    assert {worker.pod for worker in run.status.workers} < run.pods.keys()


def test_a_pod_lost_with_its_node_before_it_started_is_replaced_alone():
    run = Run(workers=2, maxRestarts=0)
    run.change(0, delete_by=at(30))
    run.settle(60)
    assert (run.status.attempt, sum(each.alive for each in run.pods.values())) == (1, 2)


def test_the_earliest_failure_is_given_as_the_cause():
    run = Run(workers=2, maxRestarts=0)
    first, second = run.pods.values()
    run.pods = {first.name: replace(first, **exited(1, 9)), second.name: replace(second, **exited(137, 5))}
    run.settle()
    assert "code 137" in run.status.condition("Failed").message


def test_a_trainer_that_exits_0_on_being_deleted_has_not_succeeded():
    run = Run()
    run.change(0, phase="Running")
    run.change(0, delete_by=at(30), **exited(0))
    assert (run.status.phase, run.status.restarts) == ("Restarting", 1)


def test_a_worker_that_has_succeeded_is_not_run_again_when_its_pod_is_collected():
    run = Run(workers=2)
    run.change(0, **exited(0))
    del run.pods[run.status.workers[0].pod]
    run.change(1, **exited(0))
    assert (run.status.phase, len(run.pods)) == ("Complete", 1)


def test_a_rejection_after_a_reboot_spends_no_restart_and_keeps_the_link_unless_it_happens_again():
    run = Run(workers=2, maxRestarts=0)
    run.change(0, 1, phase="Running")
    run.change(1, phase="Failed", rejection=f"UnexpectedAdmissionError: cannot allocate {LINK}")
    assert (run.status.attempt, run.status.restarts) == (2, 0)
    assert [worker.linked for worker in run.status.workers] == [True, True]
    run.settle(60)
    run.change(1, phase="Failed", rejection=f"UnexpectedAdmissionError: cannot allocate {LINK}")
    assert [worker.linked for worker in run.status.workers] == [True, False]


@pytest.mark.parametrize(
    "state",
    [
        {"cordoned": True, "taints": ({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},)},
        {"ready": False, "taints": ({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"},)},
        {"allocatable": {LINK: 0, "nvidia.com/gpu": 0}},
    ],
    ids=["drained", "lost", "rebooted"],
)
def test_a_trainer_that_waits_for_its_only_node_keeps_its_link_until_that_node_is_removed(state):
    run = Run()
    away = Node("a", **{"allocatable": {LINK: 100, "nvidia.com/gpu": 1}} | state)
    run.room = [(away, {"pods": 10} | away.allocatable)]
    run.change(0, trouble=UNSCHEDULABLE)
    run.settle(600)
    assert run.status.workers[0].linked
    run.room = []
    run.settle(610)
    assert not run.status.workers[0].linked


def test_a_job_whose_sidecar_is_away_says_so_and_trains_on():
    run = Run()
    run.absences = {"a": Absence("the sidecar of node a is away", START)}
    run.change(0, phase="Running", node="a")
    run.settle(3600)
    harvesting = run.status.condition("Harvesting")
    assert (harvesting.status, harvesting.reason) == ("False", Reason.SIDECAR_LOST)
    assert "node a" in harvesting.message
    assert (run.status.phase, run.status.attempt) == ("Running", 1)


def test_a_pod_rejected_for_another_reason_is_replaced_after_a_pause_with_its_link():
    run = Run(maxRestarts=0)
    assert run.change(0, phase="Failed", rejection="OutOfcpu: no room").wake_at == at(5)
    run.settle(5)
    assert [(each.phase, each.linked) for each in run.pods.values()] == [("Pending", True)]


def test_a_trainer_that_queues_for_busy_gpus_keeps_its_link_until_only_that_holds_it_back():
    run = Run()
    run.room = [node(gpus_free=0, link=100), node(gpus_free=0, link=0)]
    run.change(0, trouble=UNSCHEDULABLE)
    assert run.settle(600).wake_at == at(610)
    assert run.status.workers[0].linked
    run.room.append(node(gpus_free=1, link=0))
    run.settle(610)
    assert [each.linked for each in run.pods.values()] == [False]


def test_with_no_node_at_all_the_link_is_dropped_for_the_autoscaler_but_not_on_the_cpu_back_end():
    for backend, linked in ((Backend.NVIDIA, False), (Backend.CPU, True)):
        run = Run(backend)
        run.change(0, trouble=UNSCHEDULABLE)
        run.settle(10)
        assert run.status.workers[0].linked is linked


def test_the_deadline_counts_from_the_first_start_and_not_from_a_restart():
    run = Run(activeDeadlineSeconds=100)
    run.settle(60)
    assert run.change(0, **exited(1)).wake_at == at(100)
    run.settle(100)
    assert (run.status.condition("Failed").reason, run.pods) == (Reason.DEADLINE_EXCEEDED, {})


def test_a_job_created_suspended_has_not_started():
    run = Run(suspend=True, activeDeadlineSeconds=1)
    run.settle(100)
    assert (run.status.phase, run.status.start_time, run.pods) == ("Suspended", None, {})


def test_the_saving_is_over_whole_iterations_bubbles_included():
    run = Run()
    run.change(0, phase="Running")
    totals = {"training_seconds": 101, "bubble_seconds": 40, "harvested_seconds": 32, "time_increase": 0.01}
    report = DeviceReport(index=0, id="GPU-0", state="Ready", iteration_seconds=1, **totals)
    run.devices = tuple(HeldDevice(each, report) for each in run.pods.values())
    run.settle()
    assert run.status.savings.cost_saving == (32 - 1) / 100


def reporting(run, *reports):
    """The `Harvesting` condition, once each worker's device is reported with these fields."""
    run.change(*range(len(reports)), phase="Running")
    reports = (DeviceReport(index=0, id=f"GPU-{at}", **fields) for at, fields in enumerate(reports))
    run.devices = tuple(map(HeldDevice, run.pods.values(), reports))
    run.settle()
    return run.status.condition("Harvesting")


def test_a_trainer_without_iterations_has_figures_and_is_told_what_its_budget_binds():
    run = Run(workers=2, harvest={"waits": "All"})
    idle = {"bubbles": (Bubble(kind="idle", seconds=5, share=0.5),), "bubble_share": 0.5, "observed": True}
    idle |= {"training_seconds": 100, "overhead_seconds": {"margin": 2}, "wake_up_delay_seconds": 0.02}
    idle |= {"state": "Ready", "message": "the budget binds its wake-up delays"}

    summary, caveat = reporting(run, idle, idle).message.split("; ")

    assert summary.startswith("2 of 2") and caveat.endswith(", the budget binds its wake-up delays")
    assert (run.status.bubble_percent, run.status.stages[0].bubbles[0].kind) == (50, "idle")
    savings = run.status.savings
    assert (savings.overhead_seconds, savings.wake_up_delay_seconds) == ({"margin": 4}, 0.04)


@pytest.mark.parametrize(
    ("backend", "observed", "caveat"),
    [
        (Backend.NVIDIA, False, "FREERIDE_WAITS=All"),
        (Backend.CPU, False, "cpu back end"),
        (Backend.NVIDIA, True, None),
        (Backend.NVIDIA, None, None),  # an older sidecar
    ],
)
def test_asking_for_all_waits_leaves_the_pods_alone_and_says_if_that_is_not_enough(backend, observed, caveat):
    run = Run(backend)
    assert ";" not in reporting(run, {"state": "Ready", "observed": observed}).message
    pods = dict(run.pods)
    run.job = job(harvest={"waits": "All"}).but(status=run.status)
    run.settle()
    message = run.status.condition("Harvesting").message
    assert (run.pods, (caveat or ";") in message) == (pods, bool(caveat))


def test_a_silent_job_gives_the_cause_that_any_sidecar_has_seen():
    silent = {"state": "NoSignals", "message": "it may be starting"}
    assert "(it may be starting)" in reporting(Run(), silent).message
    assert "no GPU to observe" in reporting(Run(Backend.CPU, harvest={"waits": "All"}), silent).message
    harvesting = reporting(Run(workers=2), silent, silent | {"silence": "it uses musl"})
    assert (harvesting.reason, "(it uses musl)" in harvesting.message) == (Reason.HOOK_MISSING, True)


def test_a_runs_figures_outlive_its_devices_falling_silent():
    run = Run(workers=2)
    run.change(0, 1, phase="Running")
    figures = {"iteration_seconds": 1, "bubble_share": 0.4, "bubble_seconds": 40, "harvested_seconds": 30}
    reports = [
        DeviceReport(index=0, id=f"GPU-{stage}", state="Ready", stages=(stage,), **figures)
        for stage in (0, 1)
    ]
    run.devices = tuple(map(HeldDevice, run.pods.values(), reports))
    run.settle()
    run.devices = run.devices[:1]
    run.settle()
    run.devices = ()
    run.change(0, 1, **exited(0))
    assert (run.status.savings.harvested_seconds, run.status.bubble_percent) == (60, 40)
    assert [stage.bubble_share for stage in run.status.stages] == [0.4, 0.4]


def test_a_stage_keeps_its_number_when_its_trainer_disconnects_before_the_job_completes():
    run, bubbles = Run(), [{"kind": "recv", "seconds": 0.1, "share": 0.4}]
    reporting(run, {"state": "Ready", "stages": [3], "bubbles": bubbles})
    reporting(run, {"state": "NoSignals", "bubbles": bubbles})
    run.change(0, **exited(0))
    assert (run.status.phase, run.status.stages[0].stages) == ("Complete", (3,))


HAPPENINGS = [
    {"phase": "Running"},
    exited(0),
    exited(1),
    {"phase": "Failed", "rejection": LINK},
    "vanishes",
    "toggle",
]
# How many pods the operator gets to create or delete before it is killed.
KILLED_AFTER = st.sampled_from([None, 0, 1, 2])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(HAPPENINGS), KILLED_AFTER), max_size=30))
def test_whatever_happens_two_attempts_never_run_together_and_an_end_is_final(script):
    run, final = Run(workers=2, maxRestarts=2), None
    for choice, happening, killed_after in script:
        victim = sorted(run.pods)[choice % len(run.pods)] if run.pods else None
        if happening == "toggle":
            run.job = run.job.but(spec=run.job.spec.but(suspend=not run.job.spec.suspend))
        elif victim and happening == "vanishes":
            del run.pods[victim]
        elif victim and not run.pods[victim].finished:
            run.pods[victim] = replace(run.pods[victim], **happening)
        run.step(killed_after)
        run.settle()
        current = {worker.pod for worker in run.status.workers}
        assert {name for name, each in run.pods.items() if each.alive} <= current
        assert len({name in current for name, each in run.pods.items() if not each.finished}) <= 1
        assert run.status.restarts <= 2
        assert final in (None, run.status.phase)
        final = run.status.phase if run.status.completion_time else None


STATES = st.sampled_from(["Free", "NoSignals", "Unsupported", "WarmingUp", "Exclusive", "Ready", "Faulted"])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.lists(STATES, max_size=2), st.booleans(), st.booleans()), max_size=10))
def test_nothing_that_befalls_harvesting_touches_a_running_trainer(script):
    run = Run(workers=2, maxRestarts=0)
    run.change(0, 1, phase="Running", node="a")
    pods = dict(run.pods)
    for states, away, enabled in script:
        reports = (DeviceReport(index=0, id=f"GPU-{at}", state=state) for at, state in enumerate(states))
        run.devices = tuple(map(HeldDevice, pods.values(), reports))
        run.absences = {"a": Absence("away", START)} if away else {}
        run.room, run.settings = [node(1, link=0 if away else 100)], Settings(harvest=enabled)
        run.settle(run.seconds + 600)
        assert (run.pods, run.status.phase) == (pods, "Running")
