"""Several tasks, planned in any order, whose evicted pods are slow to stop."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from freeride_operator.placement.hosts import SidePod
from freeride_operator.settings import Settings
from freeride_operator.tasks.planner import plan_task
from freeride_operator.tasks.view import TaskView
from tests.operator.builders import at, gpu, host, job, pod, task

SLOTS = 2


class Contest:
    def __init__(self, offers):
        self.offers, self.seconds = offers, 0
        self.tasks, self.pods, self.claims, self.created = {}, {}, {}, set()
        self.troubles = {}  # of the tasks whose pods cannot start

    def add(self, gib, priority, width):
        name = f"task-{len(self.tasks)}"
        spec = {"gpuMemory": f"{gib}Gi", "priority": priority, "completions": width, "parallelism": width}
        self.tasks[name], self.pods[name] = task(name, **spec), {}

    def node(self):
        node = host(*(gpu(index, gib, slots=SLOTS) for index, gib in enumerate(self.offers)))
        for each in self.tasks.values():
            for placed in each.status.placements:
                facts = each.metadata.uid, placed.pod, placed.quota_bytes, placed.priority
                node = node.with_side_pod(placed.device, SidePod(*facts, leaving=bool(placed.eviction)))
        return node

    def plan(self, name):
        """Returns whether anything changed."""
        before, pods, node = self.tasks[name], self.pods[name], self.node()
        claims = tuple(claim for owner, group in self.claims.items() if owner != name for claim in group)
        view = TaskView(
            dict(pods),
            self.created,
            job_of_trainer={"trainer-uid": job()}.get,
            hosts=lambda: {"node": node},
            claims=claims,
        )
        plan, queued = plan_task(before, view, Settings(), at(self.seconds))
        earlier, self.claims[name] = self.claims.get(name), queued.claims if queued else ()
        self.tasks[name] = before.but(status=plan.status)
        for doomed in plan.delete:
            pods[doomed.name] = replace(doomed, delete_by=at(10**6))
        for manifest in plan.create:
            made = pod(manifest["metadata"]["name"], phase="Running", created_at=at(self.seconds))
            if name in self.troubles:
                made = replace(made, phase="Pending", trouble=self.troubles[name])
            pods[made.name] = made
            self.created.add(made.uid)
        assert all(each.free_bytes >= 0 and len(each.side_pods) <= SLOTS for each in self.node().devices)
        assert pods.keys() <= {each.pod for each in plan.status.placements}, "a pod's memory is not counted"
        return plan.acts or plan.status != before.status or earlier != self.claims[name]

    def let_pods_stop(self):
        self.pods = {
            name: {each.name: each for each in pods.values() if each.alive}
            for name, pods in self.pods.items()
        }

    def settle(self):
        quiet_rounds = 0
        for _ in range(40):
            self.let_pods_stop()
            self.seconds += 600
            changes = [self.plan(name) for name in self.tasks]
            quiet_rounds = 0 if any(changes) else quiet_rounds + 1
            if quiet_rounds == 2:
                return
        raise AssertionError("the tasks keep evicting one another")


ARRIVALS = st.tuples(st.integers(1, 8), st.integers(0, 2), st.integers(1, 2))
MOVES = st.lists(st.one_of(st.integers(0, 5), st.just("stop")), max_size=6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(2, 10), min_size=1, max_size=2), st.lists(st.tuples(ARRIVALS, MOVES), max_size=6))
def test_memory_is_never_oversold_and_in_the_end_no_task_waits_behind_a_lower_priority(offers, script):
    contest = Contest(offers)
    for arrival, moves in script:
        contest.add(*arrival)
        for move in moves:
            if move == "stop":
                contest.let_pods_stop()
            else:
                contest.plan(f"task-{move % len(contest.tasks)}")
    contest.settle()

    for waiting in contest.tasks.values():
        if len(waiting.status.placements) < waiting.spec.parallelism:
            for device in contest.node().devices:
                peers = [
                    each.quota_bytes for each in device.side_pods if each.priority >= waiting.spec.priority
                ]
                room_bytes = device.offered_bytes - sum(peers)
                assert len(peers) == SLOTS or room_bytes < waiting.spec.gpu_memory_bytes
