import pytest

from freeride_api.fields import LabelSelector
from freeride_api.matching import Owner, job_of, owner_of
from tests.operator.builders import job

LLM = {"app": "llm"}


def test_the_older_of_two_matching_selector_jobs_wins():
    older, younger = (
        job(name, created=age, selector={"matchLabels": LLM}) for name, age in (("z", 0), ("a", 1))
    )
    assert job_of("team", LLM, None, [younger, older]) is older


def test_a_selector_reaches_no_other_namespace():
    assert job_of("other", LLM, None, [job(selector={})]) is None


def test_a_pod_that_we_made_belongs_to_its_owner_whatever_selects_it():
    owner, greedy = job(created=1), job("greedy", selector={})
    jobs = [greedy, owner]
    assert job_of("team", LLM, Owner("PipelineTrainingJob", "gpt", owner.metadata.uid), jobs) is owner
    assert job_of("team", LLM, Owner("SideTask", "side", "side-uid"), jobs) is None


def test_an_owner_reference_into_another_namespace_counts_for_nothing():
    theirs = job(namespace="other")
    assert job_of("team", {}, Owner("PipelineTrainingJob", "gpt", theirs.metadata.uid), [theirs]) is None


def test_other_controllers_are_not_owners():
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "b", "controller": True}
    assert owner_of({"ownerReferences": [reference]}) is None


@pytest.mark.parametrize(
    ("operator", "values", "verdicts"),
    [
        ("In", ["llm"], [True, False, False]),
        ("NotIn", ["llm"], [False, True, True]),
        ("Exists", [], [True, True, False]),
        ("DoesNotExist", [], [False, False, True]),
    ],
)
def test_expressions_match_as_in_kubernetes(operator, values, verdicts):
    selector = LabelSelector(match_expressions=[{"key": "app", "operator": operator, "values": values}])
    assert [selector.matches(labels) for labels in (LLM, {"app": "other"}, {})] == verdicts


@pytest.mark.parametrize(
    ("name", "counts"), [("side-1.a", True), ("a/b", False), ("..", False), ("a?b", False), ("50%", False)]
)
def test_an_owner_whose_name_no_resource_could_have_is_none(name, counts):
    reference = {"apiVersion": "freeride.dev/v1alpha1", "kind": "SideTask", "uid": "b", "controller": True}
    assert (owner_of({"ownerReferences": [reference | {"name": name}]}) is not None) is counts
