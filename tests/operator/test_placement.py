import itertools
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freeride_api.fields import LabelSelector
from freeride_api.names import Reason
from freeride_api.quantity import GIB
from freeride_operator.objects.nodes import Needs
from freeride_operator.placement.policy import MakeRoom, Start, Wait, has_untried_device, place
from tests.operator import placement_simulation as simulation
from tests.operator.builders import demand, gpu, host, job, side_pod


def chosen(wanted, *devices):
    decision = place(wanted, [host(*devices)])
    assert isinstance(decision, Start)
    return decision.device.index


def victims(wanted, *devices):
    decision = place(wanted, [host(*devices)])
    assert isinstance(decision, MakeRoom)
    return sorted(victim.pod for victim in decision.victims)


def test_among_equal_yields_the_tightest_fit_keeps_roomy_stages_for_large_tasks():
    assert chosen(demand(5), gpu(0, 40), gpu(1, 4), gpu(2, 6), gpu(3, 12)) == 2


def test_a_device_with_a_passing_fault_is_untried_but_not_one_that_the_pod_can_never_reach():
    hosts = [host(replace(gpu(0, 8), closed=(Reason.NODE_UNSUITABLE, "MPS does not work")))]
    assert has_untried_device(demand(5), hosts)
    assert not has_untried_device(demand(9), hosts)
    assert not has_untried_device(demand(5, needs=Needs(node_selector={"zone": "other"})), hosts)


def test_a_much_better_yield_outweighs_a_tighter_fit():
    assert chosen(demand(5), gpu(0, 6, share=0.1), gpu(1, 40, share=0.4)) == 1


def test_an_idle_device_comes_before_sharing_a_better_one():
    assert chosen(demand(1), gpu(0, 8, side_pod(1), share=0.5), gpu(1, 40, share=0.1)) == 1


def test_a_step_gated_task_goes_where_its_steps_fit():
    short, long = gpu(0, 8, bubble_seconds=0.05), gpu(1, 40, side_pod(1), share=0.2, bubble_seconds=0.3)
    assert chosen(demand(1, step_seconds=0.06), short, long) == 1
    assert chosen(demand(1), short, long) == 0


def test_a_task_avoids_sharing_with_a_higher_priority_which_would_starve_it():
    assert chosen(demand(1), gpu(0, 8, side_pod(1, 5)), gpu(1, 40, side_pod(1), side_pod(2))) == 1


def test_a_task_of_unknown_size_is_capped_below_what_the_roomiest_device_has_free():
    decision = place(demand(0.5, profiling=True), [host(gpu(0, 10), gpu(1, 30, side_pod(10)))])
    assert (decision.device.index, decision.quota_bytes) == (1, 18 * GIB)


def test_nothing_is_evicted_while_there_is_room_elsewhere():
    assert chosen(demand(6, priority=9), gpu(0, 8, side_pod(6)), gpu(1, 8, share=0.05)) == 1


def test_the_fewest_and_least_important_tasks_are_evicted():
    crowded = gpu(
        0, 12, side_pod(4, 2, "mid"), side_pod(4, 0, "old", order=1), side_pod(4, 0, "new", order=2)
    )
    assert victims(demand(4, priority=5), crowded) == ["new"]
    assert victims(demand(8, priority=5), crowded) == ["new", "old"]
    assert victims(demand(4, priority=5), gpu(1, 4, side_pod(4, 1, "higher")), crowded) == ["new"]


def test_equals_are_evicted_alike_in_whatever_order_they_are_listed():
    for pods in itertools.permutations(side_pod(2, name=name) for name in "abcd"):
        assert sorted(victims(demand(4, priority=5), gpu(0, 8, *pods))) == ["c", "d"]
    for devices in itertools.permutations(gpu(at, 4, side_pod(4, name=f"on-{at}")) for at in range(3)):
        assert victims(demand(4, priority=5), *devices) == ["on-0"]


def test_a_task_that_is_already_leaving_saves_another_from_eviction():
    assert victims(demand(4, priority=5), gpu(0, 8, side_pod(4, leaving=True), side_pod(4, -1))) == []


def test_a_higher_priority_evicts_for_a_slot_too():
    assert victims(demand(1, priority=1), gpu(0, 40, side_pod(1, name="only"), slots=1)) == ["only"]


def test_a_profiled_task_is_restarted_for_its_spare_memory_only_if_both_then_fit():
    roomy = gpu(0, 20, side_pod(18, 9, "profiled", spare_bytes=15 * GIB))
    assert victims(demand(17), roomy) == ["profiled"]
    assert isinstance(place(demand(18), [host(roomy)]), Wait)


@pytest.mark.parametrize(
    ("wanted", "where", "reason", "words"),
    [
        (
            demand(12),
            host(gpu(1, 4), gpu(2, 9)),
            Reason.INSUFFICIENT_MEMORY,
            "needs 12Gi; the most any GPU offers is 9Gi (job team/gpt, stage 2)",
        ),
        (
            demand(6),
            host(gpu(0, 5), gpu(1, 8, side_pod(4))),
            Reason.INSUFFICIENT_MEMORY,
            "is 4Gi of 8Gi (job team/gpt, stage 1)",
        ),
        (demand(1), host(gpu(0, 8, side_pod(1), slots=1)), Reason.NO_FREE_SLOT, "all 1 slots"),
        (
            demand(1, needs=Needs({"memory": 8 * GIB})),
            host(gpu(0, 8), free={"memory": 3 * GIB}),
            Reason.INSUFFICIENT_NODE_RESOURCES,
            "needs 8Gi memory, and node node has 3Gi free",
        ),
        (demand(1), host(gpu(0, 8), cordoned=True), Reason.NODE_UNSUITABLE, "is cordoned"),
        (
            demand(1, avoided_nodes={"node": "has no volume"}),
            host(gpu(0, 8)),
            Reason.NODE_UNSUITABLE,
            "has no volume",
        ),
        (demand(1), host(gpu(0, 0, closed=(Reason.WARMING_UP, "warming"))), Reason.WARMING_UP, "warming"),
        (
            demand(1, job_selector=LabelSelector(match_labels={"a": "b"})),
            host(gpu(0, 8)),
            Reason.NO_JOB,
            "jobSelector",
        ),
    ],
)
def test_what_does_not_fit_waits_with_a_reason_that_gives_the_numbers(wanted, where, reason, words):
    decision = place(wanted, [where])
    assert decision.reason is reason
    assert words in decision.message


def test_no_message_tells_of_another_tenants_job():
    decision = place(demand(1), [host(gpu(0, 8, of=job("secret", namespace="other")))])
    assert (decision.reason, decision.obstacles) == (Reason.NO_JOB, ())
    assert "secret" not in decision.message


GIBS, PRIORITIES = st.integers(1, 20), st.integers(-1, 2)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    offers=st.lists(st.tuples(GIBS, st.integers(1, 3), st.floats(0, 0.5)), min_size=1, max_size=4),
    requests=st.lists(st.tuples(GIBS, PRIORITIES, st.booleans(), st.integers(0, 3)), max_size=20),
)
def test_whatever_arrives_nothing_is_oversold_and_only_lower_priorities_are_evicted(offers, requests):
    devices = (gpu(index, gib, slots=slots, share=share) for index, (gib, slots, share) in enumerate(offers))
    node = host(*devices, free={"cpu": 8})
    for number, (gib, priority, profiling, cpu) in enumerate(requests):
        wanted = demand(gib, priority=priority, profiling=profiling, needs=Needs({"cpu": cpu}))
        decision = place(wanted, [node])
        if isinstance(decision, MakeRoom):
            assert decision.victims
            for victim in decision.victims:
                assert victim.priority < priority
                node = node.without([victim])
            decision = place(wanted, [node])
            assert isinstance(decision, Start)
        if isinstance(decision, Start):
            assert decision.quota_bytes >= gib * GIB
            placed = side_pod(decision.quota_bytes / GIB, priority, f"task-{number}", requests={"cpu": cpu})
            node = node.with_side_pod(decision.device.id, placed)
        elif not profiling and cpu <= node.free["cpu"]:
            assert not any(
                each.free_bytes >= gib * GIB and len(each.side_pods) < each.slots for each in node.devices
            )
        assert node.free["cpu"] >= 0
        assert all(each.free_bytes >= 0 and len(each.side_pods) <= each.slots for each in node.devices)


def test_on_mixed_tasks_our_placement_harvests_more_than_the_papers():
    ours, papers = (
        fmean(simulation.harvest(policy, seed, load=0.75) for seed in range(5))
        for policy in (simulation.ours, simulation.papers)
    )
    assert ours > papers
