import pytest

from freeride_operator.objects.nodes import Needs, Node, requests_of

NODE = Node(
    "a", labels={"zone": "x", "gpus": "8"}, taints=({"key": "gpu", "value": "yes", "effect": "NoSchedule"},)
)


def container(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}} | fields


def accepts(**spec):
    return not Needs.from_pod_spec(
        {"containers": [], "tolerations": [{"operator": "Exists"}]} | spec
    ).objection_to(NODE)


def test_requests_are_counted_as_the_scheduler_counts_them():
    inits = [container(1, restartPolicy="Always"), container(4)]
    limited = {"resources": {"limits": {"cpu": "500m", "memory": "1Ki"}}}
    assert requests_of({"containers": [container(2), limited]}) == {"cpu": 2.5, "memory": 1024, "pods": 1}
    assert requests_of({"containers": [container(2)], "initContainers": inits})["cpu"] == 5
    assert requests_of({"containers": [container(6)], "initContainers": inits})["cpu"] == 7


@pytest.mark.parametrize(
    ("toleration", "verdict"),
    [
        ({"key": "gpu", "value": "yes"}, True),
        ({"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}, True),
        ({"key": "gpu", "value": "no"}, False),
        ({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_a_taint_needs_its_toleration(toleration, verdict):
    assert accepts(tolerations=[toleration]) is verdict


@pytest.mark.parametrize(
    ("terms", "verdict"),
    [
        ([[("zone", "In", ["x"])]], True),
        ([[("zone", "In", ["x"]), ("gpus", "Lt", ["8"])]], False),
        ([[("zone", "NotIn", ["x"])], [("gpus", "Gt", ["4"])]], True),
        ([[("absent", "Exists", [])]], False),
        ([[("zone", "Gt", ["1"])]], False),
        ([[("metadata.name", "In", ["a"])]], False),
        ([[]], False),
    ],
)
def test_node_affinity_needs_all_of_any_one_term(terms, verdict):
    names = ("key", "operator", "values")
    written = [{"matchExpressions": [dict(zip(names, each, strict=True)) for each in term]} for term in terms]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": written}}
    }
    assert accepts(affinity=affinity) is verdict


@pytest.mark.parametrize(("name", "verdict"), [("a", True), ("b", False)])
def test_a_terms_fields_are_matched_against_the_nodes_name(name, verdict):
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    assert accepts(affinity={"nodeAffinity": required}) is verdict


def test_a_node_selector_needs_its_labels():
    assert accepts(nodeSelector={"zone": "x"})
    assert not accepts(nodeSelector={"zone": "y"})
