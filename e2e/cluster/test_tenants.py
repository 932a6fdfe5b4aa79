import copy
import json

import pytest

from e2e.cluster.kube import OPERATOR_ACCOUNT, SYSTEM, Refused, eventually
from e2e.cluster.manifests import on

pytestmark = pytest.mark.usefixtures("cpu")


def test_a_task_rides_another_namespaces_job_only_while_the_job_allows_it(new_namespace, light):
    owner, guest = new_namespace(), new_namespace()
    owner.apply(light.job("job"))
    (stage,) = owner.await_stages("job", 1)
    guest.apply(light.task("guest"))
    guest.await_reason("st", "guest", "Placed", "NoJob")

    owner.patch("ptj", "job", {"harvest": {"allowNamespaces": [guest.namespace]}})
    assert guest.await_steps("guest")["job"] == f"{owner.namespace}/job"

    owner.patch("ptj", "job", {"harvest": {"allowNamespaces": []}})
    eventually(lambda: not guest.list("pods"), "the guest's pod to go")
    assert [pod["metadata"]["name"] for pod in owner.list("pods")] == [stage["pod"]]


def test_only_the_pod_that_was_placed_gets_a_slot_and_no_other_reaches_the_device(kube, light):
    kube.apply(light.job("job"), light.task("genuine"))
    placement = kube.await_steps("genuine")
    genuine = kube.get("pod", placement["pod"])["metadata"]
    copied = light.pod("copied", "side_task", {"freeride.dev/gpu-0": 1}, **on(placement["node"]))
    copied["metadata"] |= {"labels": genuine["labels"], "ownerReferences": genuine["ownerReferences"]}
    bare = copy.deepcopy(copied) | {"metadata": {"name": "bare"}}

    with pytest.raises(Refused, match="only the FreeRide operator may request"):
        kube.apply(copied)

    # Where an admin has switched the policy off, the sidecar's own check remains.
    kube("create", f"--as={OPERATOR_ACCOUNT}", "-f-", stdin=json.dumps(bare))
    kube("create", f"--as={OPERATOR_ACCOUNT}", "-f-", stdin=json.dumps(copied))
    kube.apply(light.pod("neighbour", "greet", {"freeride.dev/link": 1}, **on(placement["node"])))
    eventually(
        lambda: any("no SideTask's status names pod" in event["message"] for event in kube.events("bare")),
        "the bare pod to be refused",
    )
    assert not [
        event for name in ("bare", "copied") for event in kube.events(name) if event["reason"] == "Started"
    ]

    (answers,) = eventually(lambda: kube.json_log("neighbour"), "the neighbour's answers")
    assert set(answers.values()) == {"refused"}

    kube.apply(light.task("next", "--steps=5"))
    kube.await_complete("next")
    assert kube.status("st", "genuine")["evictions"] == 0


@pytest.mark.parametrize(
    ("limits", "complaint"),
    [
        ({"freeride.dev/mps": 1}, "sharing: Shared"),
        ({"freeride.dev/link": 200}, "only one freeride.dev/link"),
    ],
)
def test_a_pod_cannot_join_mps_or_hoard_links(cpu, light, limits, complaint):
    with pytest.raises(Refused, match=complaint):
        cpu.kube.apply(light.pod("greedy", "trainer", limits), options=["--dry-run=server"])


def test_a_sidecar_can_write_only_its_own_harvest_node(cpu):
    own, other = cpu.nodes
    script = (
        "import sys\n"
        "from freeride_api.client import Api\n"
        "from freeride_api.kinds import HARVEST_NODES as kind\n"
        "api, name = Api('test'), sys.argv[1]\n"
        "api.overwrite_status(kind, name, api.read(kind.path(name=name))['status'])"
    )
    write = ["exec", cpu.pod("sidecar", own), "--", "python", "-c", script]

    cpu.kube(*write, own)
    with pytest.raises(Refused, match="only the HarvestNode of the node"):
        cpu.kube(*write, other)


def test_view_and_edit_roles_cover_jobs_and_tasks_but_never_a_status(kube):
    def can(user, *request):
        try:
            return kube("auth", "can-i", f"--as={user}", *request).strip() == "yes"
        except Refused:
            return False

    for role in ("view", "edit"):
        kube("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    eventually(
        lambda: can("edit", "create", "sidetasks") and can("view", "list", "pipelinetrainingjobs"), "access"
    )

    assert not can("view", "create", "sidetasks")
    assert not can("edit", "update", "sidetasks", "--subresource=status")
    for account in (OPERATOR_ACCOUNT, f"system:serviceaccount:{SYSTEM}:freeride-sidecar"):
        assert not can(account, "get", "secrets")
