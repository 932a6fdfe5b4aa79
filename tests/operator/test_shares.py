"""Who gets a device's memory and slots: owners and guests, and tasks that can be parked."""

from dataclasses import replace

import pytest

from freeride_api.node import NodeStatus
from freeride_api.quantity import GIB
from freeride_operator.objects.charges import SLOTS, Cap, Charge
from freeride_operator.objects.limit_ranges import LimitRange
from freeride_operator.objects.nodes import Needs
from freeride_operator.options import parse_options
from freeride_operator.placement.policy import MakeRoom, Start, Wait, place
from freeride_operator.quotas.allowance import Allowance, Holder, divide
from freeride_operator.settings import Settings, Share
from freeride_operator.tasks.manifests import PodBuilder
from freeride_operator.tasks.planner import plan_task
from freeride_operator.tasks.view import TaskView
from tests.operator.builders import START, demand, gpu, host, job, side_pod, task, template

OWNER_FIRST = job(harvest={"allowNamespaces": ["guest"], "ownNamespaceFirst": True})


def parking(*devices, **options):
    return [replace(host(*devices, **options), parks=True)]


def test_an_owner_outranks_guests_only_where_its_job_says_so():
    guest, owner = side_pod(8, 100, namespace="guest"), side_pod(8, -5, namespace="team")
    assert place(demand(8), [host(gpu(0, 10, guest, of=OWNER_FIRST))]).victims == (guest,)
    assert isinstance(place(demand(8), [host(gpu(0, 10, guest))]), Wait)
    assert isinstance(
        place(demand(8, namespace="guest", priority=100), [host(gpu(0, 10, owner, of=OWNER_FIRST))]), Wait
    )


def test_guests_that_fill_the_nodes_cpus_leave_for_the_owner_all_at_once():
    guests = [
        side_pod(1, name=name, namespace="guest", requests={"cpu": 4}, order=at)
        for at, name in enumerate("abc")
    ]
    node = host(
        gpu(0, 10, guests[0], of=OWNER_FIRST), gpu(1, 10, *guests[1:], of=OWNER_FIRST), free={"cpu": 0}
    )
    decision = place(demand(1, needs=Needs({"cpu": 8})), [node])
    assert (type(decision), decision.victims) == (MakeRoom, tuple(guests[1:]))


def test_a_namespaces_entry_overrides_only_the_caps_that_it_names():
    flags = [
        "--namespace=system",
        "--max-slots=4",
        '--namespace-caps={"a": {"maxPriority": 0, "ephemeralStorageLimit": "1Gi"}}',
    ]
    settings = parse_options(flags).settings
    assert (settings.share_of("a"), settings.share_of("b")) == (Share(0, 4, GIB), Share(100, 4, None))
    assert [settings.slots_value_of(name) for name in "ab"] == [
        "sideTasks.namespaces.a.maxSlots",
        "sideTasks.maxSlots",
    ]


def test_pods_beyond_a_lowered_cap_on_slots_go_and_those_with_their_own_devices_take_none():
    pods = [Holder("own", Charge()), *(Holder(name, Charge({SLOTS: 1})) for name in "abc")]
    assert list(divide([Cap("", SLOTS, 2)], [], pods, []).surplus) == ["c"]


@pytest.mark.parametrize(
    ("own", "limits"), [(None, [5, 5]), ("8Gi", [8, 2]), ("2Gi", [2, 8]), ("1Ti", [5, 5])]
)
def test_a_pods_containers_share_the_cap_on_storage_and_request_none(own, limits):
    pod = template(resources={"limits": {"ephemeral-storage": own}} if own else {})
    pod["spec"]["containers"].append({"name": "upload"})
    builder = PodBuilder(task(template=pod), Settings(side_storage_bytes=10 * GIB))
    amounts = builder.charge(GIB).amounts
    assert (amounts["limits.ephemeral-storage"], amounts.get("requests.ephemeral-storage", 0)) == (
        10 * GIB,
        0,
    )
    containers = builder._unplaced_spec(GIB)["containers"]
    assert [each["resources"]["limits"]["ephemeral-storage"] for each in containers] == [
        f"{gib * 1024}Mi" for gib in limits
    ]


def test_host_memory_is_asked_for_unless_the_task_opts_out_or_a_limit_range_forbids_it():
    bounded = [LimitRange("team", ({"type": "Container", "max": {"memory": "10Gi"}},))]
    assert [PodBuilder(task(), Settings(), bounded).host_bytes(gib * GIB) for gib in (2, 3)] == [2 * GIB, 0]
    assert PodBuilder(task(parking="Never"), Settings()).host_bytes(GIB) == 0


@pytest.mark.parametrize(
    ("pods_cap", "memory_gib", "host_gib"),
    [(9, 4, [0, 0, 0, 0]), (9, 8, [1, 1, 1, 1]), (2, 4, [1, 1])],
)
def test_host_memory_does_not_keep_a_tasks_other_pods_out_of_a_quota(pods_cap, memory_gib, host_gib):
    free = {"pods": pods_cap, "requests.memory": memory_gib * GIB}
    allowance = Allowance({Cap("team", name, amount): amount for name, amount in free.items()})
    pod = template(resources={"requests": {"memory": "1Gi"}})
    wide = task(template=pod, gpuMemory="1Gi", completions=4, parallelism=4)
    hosts = {"node": parking(gpu(0, 10))[0]}
    view = TaskView({}, set(), lambda _: NodeStatus(), {}.get, lambda: hosts, allowance=allowance)
    plan, _ = plan_task(wide, view, Settings(), START)
    assert [each.host_bytes // GIB for each in plan.status.placements] == host_gib


def test_a_node_that_is_short_of_memory_to_park_in_still_takes_the_pod():
    wanting, (node,) = demand(8, host_bytes=8 * GIB), parking(gpu(0, 10), free={"memory": 4 * GIB})
    assert (type(place(wanting, [node])), wanting.can_park_on(node)) == (Start, False)


def test_lent_memory_is_only_for_a_task_that_can_be_parked_and_has_no_room_in_an_offer():
    lending, wanting = gpu(0, 4, lendable_bytes=60 * GIB), demand(16, host_bytes=16 * GIB)
    assert place(wanting, parking(lending)).device.index == 0
    assert place(wanting, parking(lending, gpu(1, 70, share=0.1))).device.index == 1
    assert isinstance(place(demand(16), parking(lending)), Wait)


@pytest.mark.parametrize(
    ("others", "decision"),
    [
        ([side_pod(8, can_park=True)], Start),
        ([side_pod(8, can_park=True)] * 2, Start),
        ([side_pod(3, can_park=True)] * 3, Wait),
        ([side_pod(9.5, can_park=True)], Wait),
        ([side_pod(8)], Wait),
        ([side_pod(8, 1, can_park=True)], Wait),
        ([side_pod(8, -1, can_park=True)], MakeRoom),
    ],
)
def test_up_to_three_equals_that_can_be_parked_take_turns(others, decision):
    assert type(place(demand(6, host_bytes=6 * GIB), parking(gpu(0, 10, *others)))) is decision
