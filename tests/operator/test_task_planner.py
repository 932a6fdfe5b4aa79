from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from freeride_api.indexes import format_indexes, parse_indexes
from freeride_api.names import Reason
from freeride_api.node import DeviceReport, NodeStatus, TaskReport
from freeride_api.quantity import GIB
from freeride_operator.objects.nodes import Absence
from freeride_operator.objects.pods import Exit, Trouble
from freeride_operator.placement.hosts import SidePod
from freeride_operator.settings import Settings
from freeride_operator.tasks.planner import plan_task
from freeride_operator.tasks.view import TaskView
from tests.operator.builders import START, at, exited, gpu, host, job, pod, task, template

CHECKPOINTED = {
    "template": template(volumeMounts=[{"name": "v", "mountPath": "/ckpt"}]),
    "checkpoint": {"path": "/ckpt"},
}


class Run:
    """A task on one node, whose plans are carried out on a dict of pods."""

    def __init__(self, offers=(10,), **spec):
        self.task, self.offers = task(**spec), list(offers)
        self.pods, self.created, self.reports, self.events = {}, set(), {}, []
        self.seconds, self.reported_at = 0, START
        self.absences = {}
        self.node, self.device = {}, {}  # what else the sidecar reports
        self.settle()

    @property
    def status(self):
        return self.task.status

    @property
    def placement(self):
        return self.status.placements[0]

    def view(self):
        node = host(*(gpu(index, gib) for index, gib in enumerate(self.offers)))
        for each in self.status.placements:
            side_pod = SidePod(
                self.task.metadata.uid, each.pod, each.quota_bytes, leaving=bool(each.eviction)
            )
            node = node.with_side_pod(each.device, side_pod)
        device = DeviceReport(index=0, id="GPU-0", state="Ready", tasks=tuple(self.reports.values()))
        report = NodeStatus(devices=(device.but(**self.device),), updated_at=self.reported_at, **self.node)
        return TaskView(
            dict(self.pods),
            self.created,
            lambda _: report,
            {"trainer-uid": job()}.get,
            lambda: {"node": node},
            absences=self.absences,
        )

    def plan(self):
        return plan_task(self.task, self.view(), Settings(), at(self.seconds))[0]

    def carry_out(self, plan, writes=None):
        self.task = self.task.but(status=plan.status)
        self.events += plan.events
        self.pods |= {each.name: replace(each, stopping=True) for each in plan.stop}
        for subject in (*plan.delete, *plan.create)[:writes]:
            if isinstance(subject, dict):
                made = pod(subject["metadata"]["name"], phase="Running")
                assert made.uid not in self.created
                self.pods[made.name] = made
                self.created.add(made.uid)
            else:
                del self.pods[subject.name]

    def settle(self, seconds=None):
        self.seconds = self.seconds if seconds is None else seconds
        for _ in range(8):
            plan = self.plan()
            if plan.status == self.status and not plan.acts:
                return plan
            self.carry_out(plan)
        raise AssertionError("the planner does not come to rest")

    def change(self, placement=None, report=None, **fields):
        placement = placement or self.placement
        self.pods[placement.pod] = replace(self.pods[placement.pod], **fields)
        if report is not None:
            self.reports[placement.pod] = TaskReport(owner=placement.pod_uid, state="PAUSED", **report)
        return self.settle()

    def evict(self, reason, placement=None, **report):
        eviction = {"reason": reason, "message": "as it happens"}
        return self.change(
            placement, {"ended": True, "eviction": eviction} | report, **exited(0, self.seconds)
        )

    def edit(self, **spec):
        metadata = self.task.metadata.but(generation=self.task.metadata.generation + 1)
        self.task = self.task.but(metadata=metadata, spec=self.task.spec.but(**spec))
        return self.settle()

    def counts(self):
        return self.status.succeeded, self.status.failed, self.status.evictions


def test_an_exit_counts_only_once_the_sidecar_says_that_it_was_no_eviction():
    run = Run(gpuMemory="1Gi")
    run.change(report={}, **exited(0))
    assert run.counts() == (0, 0, 0)
    run.change(report={"ended": True})
    assert (run.counts(), run.status.phase) == ((1, 0, 0), "Complete")


def test_an_exit_that_a_live_sidecar_never_saw_is_taken_at_its_word():
    run = Run(gpuMemory="1Gi")
    run.change(**exited(0))
    run.reported_at = at(15)
    run.settle(15)
    assert run.counts() == (1, 0, 0)


def test_with_the_sidecar_gone_an_exit_proves_nothing_and_the_index_runs_again():
    run = Run(gpuMemory="1Gi", backoffLimit=0)
    assert run.change(report={}, **exited(0)).wake_at == at(120)
    run.settle(120)
    assert (run.counts(), run.status.attempts, run.status.retries[0].reason) == ((0, 0, 1), 2, "SidecarLost")


def test_a_pod_that_the_warden_killed_runs_again_at_once_and_spends_no_retry():
    run = Run(gpuMemory="1Gi", backoffLimit=0)
    run.absences = {"node": Absence("the sidecar is away", START)}
    run.change(report={}, **exited(137))
    assert (run.counts(), run.status.attempts, run.status.retries[0].reason) == ((0, 0, 1), 2, "SidecarLost")


def test_a_pod_that_neither_a_sidecar_nor_the_warden_ends_is_evicted_but_not_for_a_broken_network():
    run = Run(gpuMemory="1Gi")
    run.absences = {"node": Absence("node is not ready", START, certain=False)}
    run.change(report={"steps_per_second": 5})
    run.settle(100)
    assert (run.status.condition("Running").reason, run.status.steps_per_second) == (Reason.SIDECAR_LOST, 0)
    assert run.counts() == (0, 0, 0)

    run.absences = {"node": Absence("the sidecar is away", at(100))}
    assert run.settle().wake_at == at(145)
    run.seconds = 145
    assert [each.name for each in run.plan().delete] == [run.placement.pod]


def test_a_pod_whose_program_never_started_fails_without_waiting_for_the_sidecar():
    run = Run(gpuMemory="1Gi")
    run.change(phase="Failed", exit=Exit(1, "the init container failed", START, before_start=True))
    assert run.counts() == (0, 1, 0)


def test_the_sidecars_window_for_a_checkpoint_is_not_cut_short():
    run = Run(gpuMemory="1Gi")
    name = run.placement.pod
    run.change(report={"eviction": {"reason": "TrainerEnded"}})
    run.edit(suspend=True)
    assert name in run.pods


def test_a_pod_rejected_after_a_reboot_or_on_a_lost_node_is_replaced_without_spending_retries():
    run = Run(gpuMemory="1Gi", backoffLimit=0)
    run.change(phase="Failed", rejection="UnexpectedAdmissionError: no healthy devices")
    run.change(delete_by=at(30))
    assert run.status.attempts == 2
    run.settle(60)
    run.settle(62)
    assert (run.counts(), run.status.attempts) == ((0, 0, 2), 3)


def test_a_pod_that_this_operator_did_not_create_is_never_authorised():
    run = Run(gpuMemory="1Gi")
    forged = replace(run.pods[run.placement.pod], uid="forged")
    run.task = run.task.but(status=run.status.but(placements=(run.placement.but(pod_uid=None),)))
    run.pods = {forged.name: forged}
    run.settle()
    assert forged.name not in run.pods
    assert run.placement.pod_uid in run.created


def test_a_node_that_the_scheduler_refuses_is_passed_over_for_a_while():
    run = Run(gpuMemory="1Gi")
    run.change(phase="Pending", trouble=Trouble(Reason.UNSCHEDULABLE, "volume node affinity conflict", START))
    assert run.status.condition("Running").reason == Reason.UNSCHEDULABLE
    plan = run.settle(20)
    assert "volume node affinity conflict" in run.status.condition("Placed").message
    run.settle((plan.wake_at - START).total_seconds())
    assert run.status.attempts == 2


def test_evictions_without_progress_are_reported_and_spaced_out_until_a_checkpoint_is_saved():
    run, delays = Run(gpuMemory="1Gi", **CHECKPOINTED), []
    for _ in range(3):
        assert not run.status.holds("Stalled")
        delays.append((run.evict("PauseTimeout").wake_at - at(run.seconds)).total_seconds())
        run.settle(run.seconds + delays[-1])
    assert delays == [2, 4, 8]
    assert "3 times" in run.status.condition("Stalled").message
    run.change(report={"checkpointed_steps": 10})
    assert not run.status.holds("Stalled")
    assert run.status.failed == 0


def test_evictions_that_each_saved_progress_cost_no_time_and_keep_the_steps():
    run = Run(gpuMemory="1Gi", **CHECKPOINTED)
    for steps in (10, 20, 30, 40):
        run.evict("MemoryPressure", steps=steps + 5, checkpointed_steps=steps)
    assert (run.status.attempts, run.status.steps, run.status.condition("Stalled")) == (5, 40, None)


def test_an_edit_ends_a_delay():
    run = Run(gpuMemory="1Gi")
    run.evict("QuotaExceeded")
    assert run.status.condition("Placed").reason == Reason.BACKING_OFF
    run.edit(gpu_memory="2Gi")
    assert run.placement.quota_bytes == 2 * GIB


def test_a_task_that_cannot_fit_the_budget_fails_with_that_reason_and_stops_its_other_pods():
    run = Run(gpuMemory="1Gi", completions=2, parallelism=2)
    run.evict("CannotFit")
    assert (run.status.condition("Failed").reason, run.pods) == (Reason.CANNOT_FIT, {})


def test_a_task_that_cannot_fit_one_gpu_tries_each_other_that_is_large_enough_and_spends_no_retry():
    run, tried = Run(offers=[10, 1, 10, 10, 10, 10], gpuMemory="2Gi", backoffLimit=0), []
    for _ in range(5):
        assert run.status.phase == "Running"
        tried.append(run.placement.device_index)
        run.evict("CannotFit")
        run.settle(run.seconds + 300)
    assert (sorted(tried), run.status.failed) == ([0, 2, 3, 4, 5], 0)
    assert run.status.condition("Failed").reason == Reason.CANNOT_FIT


def test_a_task_that_fits_nowhere_gives_up_after_eight_gpus():
    run = Run(offers=[10] * 20, gpuMemory="2Gi")
    while run.status.placements:
        run.evict("CannotFit")
        run.settle(run.seconds + 300)
    assert (run.status.attempts, run.status.condition("Failed").reason) == (8, Reason.CANNOT_FIT)


def test_it_waits_for_the_other_gpu_and_returns_to_the_first_only_after_an_edit():
    run = Run(offers=[10, 10], gpuMemory="2Gi")
    run.evict("CannotFit")
    run.offers[1] = 1
    run.settle(300)
    assert [each.reason for each in run.status.obstacles] == [Reason.INSUFFICIENT_MEMORY, Reason.CANNOT_FIT]
    run.edit(gpu_thread_percent=50)
    assert run.placement.device_index == 0


def test_a_task_that_has_fitted_before_is_tried_again_after_a_delay():
    run = Run(gpuMemory="1Gi", completions=2)
    run.change(report={"ended": True}, **exited(0))
    assert run.evict("CannotFit").wake_at == at(2)
    run.settle(2)
    assert (run.status.phase, run.counts()) == ("Running", (1, 0, 1))


def test_a_task_that_outgrows_its_profile_is_profiled_again_with_more():
    run = Run(offers=[20], completions=2)
    run.change(report={"ended": True, "peak_memory_bytes": 2 * GIB}, **exited(0))
    small = run.placement.quota_bytes
    assert (run.placement.profiling, small) == (False, run.status.profile.quota_bytes)
    run.evict("QuotaExceeded")
    run.settle(2)
    assert (run.placement.profiling, run.placement.quota_bytes) == (True, 18 * GIB)
    run.change(report={"peak_memory_bytes": GIB, "step_seconds": 0.1, "harvested_seconds": 5})
    assert run.status.profile.quota_bytes > small


def test_a_crash_at_the_profiling_cap_spends_no_retry_and_waits_for_a_larger_device():
    run = Run(offers=[10], backoffLimit=0)
    run.change(report={"ended": True, "peak_memory_bytes": 9 * GIB}, **exited(1))
    run.settle(2)
    assert "to be profiled; the most any GPU offers is 10Gi" in run.status.condition("Placed").message
    run.offers.append(20)
    run.settle()
    assert (run.placement.device_index, run.status.failed) == (1, 0)


def test_lowering_parallelism_evicts_the_newest_pods():
    run = Run(gpuMemory="1Gi", completions=4, parallelism=4)
    run.edit(parallelism=2)
    assert [placement.index for placement in run.status.placements] == [0, 1]


def test_a_task_wider_than_one_plan_is_placed_in_full():
    assert len(Run(offers=[10] * 10, gpuMemory="1Gi", completions=40, parallelism=40).pods) == 40


def test_the_chart_caps_priority():
    assert Run(gpuMemory="1Gi", priority=1000).placement.priority == Settings().max_priority


def test_a_deadline_evicts_the_pods_and_a_ttl_then_expires_the_task():
    run = Run(gpuMemory="1Gi", activeDeadlineSeconds=10, ttlSecondsAfterFinished=5)
    assert run.settle(10).wake_at == at(15)
    assert (run.status.condition("Failed").reason, run.pods) == (Reason.DEADLINE_EXCEEDED, {})
    assert plan_task(run.task, run.view(), Settings(), at(15))[0].expired


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.sets(st.integers(0, 30)))
def test_indexes_survive_being_written(indexes):
    assert parse_indexes(format_indexes(indexes)) == indexes


HAPPENINGS = st.sampled_from(["succeed", "succeed", "fail", "evict", "vanish", "suspend", "resize", "wait"])
# How many pods the operator gets to create or delete before it is killed, and forgets which it created.
KILLED_AFTER = st.sampled_from([None, None, 0, 1, 2])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), HAPPENINGS, KILLED_AFTER), max_size=30))
def test_whatever_happens_no_index_runs_twice_at_once_or_after_success_and_memory_is_not_oversold(script):
    run, done, failures = (
        Run(offers=[4, 7], gpuMemory="3Gi", completions=6, parallelism=4, backoffLimit=99),
        set(),
        0,
    )
    for choice, happening, killed_after in script:
        placements = run.status.placements
        placement = placements[choice % len(placements)] if placements else None
        if happening == "suspend":
            run.edit(suspend=not run.task.spec.suspend)
        elif happening == "resize":
            run.edit(gpu_memory=f"{choice + 1}Gi")
        elif happening == "wait" or placement is None:
            run.seconds += 300
        elif happening == "evict":
            run.evict("OfferShrank", placement)
        elif happening == "vanish":
            del run.pods[placement.pod]
        else:
            done |= {placement.index} if happening == "succeed" else set()
            failures += happening == "fail"
            run.change(placement, {"ended": True}, **exited(int(happening == "fail")))
        if killed_after is not None:
            run.carry_out(run.plan(), killed_after)
            run.created = set()
        run.settle()
        active = [each.index for each in run.status.placements]
        assert len(active) == len(set(active) - done) <= 4
        assert (parse_indexes(run.status.completed_indexes), run.status.failed) == (done, failures)
        assert all(each.free_bytes >= 0 for each in run.view().hosts()["node"].devices)
        assert {name for name, each in run.pods.items() if not each.finished} == {
            each.pod for each in run.status.placements
        }
        assert run.status.holds("Complete") == (len(done) == 6)
