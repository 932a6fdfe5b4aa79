"""How a namespace's ResourceQuota is divided. e2e/ holds the counting to a real API server's."""

from hypothesis import given, settings
from hypothesis import strategies as st

from freeride_api.quantity import GIB
from freeride_operator.objects.charges import Cap, Charge, ResourceQuota
from freeride_operator.quotas.allowance import Holder, divide

MEMORY = "requests.memory"


def needing(gib):
    return Charge({MEMORY: gib * GIB})


SIZES = st.lists(st.integers(1, 4), max_size=5)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(1, 12), SIZES, SIZES, SIZES)
def test_a_trainer_that_would_fit_without_side_pods_fits_once_the_victims_have_gone(hard, held, side, wanted):
    allowance = divide(
        [Cap("team", MEMORY, hard * GIB)],
        [Holder(f"other-{at}", needing(gib)) for at, gib in enumerate(held)],
        [Holder(f"side-{at}", needing(gib)) for at, gib in enumerate(side)],
        map(needing, wanted),
    )
    kept = sum(gib for at, gib in enumerate(side) if f"side-{at}" not in allowance.victims)
    if wanted and sum(held + wanted) <= hard:
        assert sum(held + wanted) + kept <= hard
        assert bool(allowance.objection_to(needing(1))) == (sum(held + wanted + side) + 1 > hard)
    if sum(held + wanted + side) <= hard or not wanted:
        assert not allowance.victims


def test_a_quota_binds_only_the_pods_in_its_scope():
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["training"]}
    body = {"metadata": {"name": "team", "namespace": "team"}, "status": {"hard": {"pods": "0"}}}
    caps = ResourceQuota.from_json(body | {"spec": {"scopeSelector": {"matchExpressions": [scope]}}}).caps
    allowance = divide(caps, [], [], [])
    objections = [
        allowance.objection_to(Charge.from_pod_spec({"containers": [{}], "priorityClassName": name}))
        for name in ("training", "side")
    ]
    assert list(map(bool, objections)) == [True, False]


def test_a_quota_that_wants_a_request_stated_says_so():
    allowance = divide([Cap("team", "requests.cpu", 8)], [], [], [])
    assert "set resources.requests.cpu" in allowance.objection_to(needing(1))
