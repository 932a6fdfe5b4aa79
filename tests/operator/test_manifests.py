import copy

import pytest

from freeride_api import names
from freeride_api.job import Worker
from freeride_api.names import Backend
from freeride_api.node import NodeStatus
from freeride_api.quantity import GIB
from freeride_api.task import Placement
from freeride_operator.jobs.manifests import digest_of, trainer_pod
from freeride_operator.objects.templates import TemplateError
from freeride_operator.settings import Settings
from freeride_operator.tasks.manifests import PodBuilder
from tests.operator.builders import START, job, task, template

PLACEMENT = Placement(
    index=3,
    pod="side-3",
    node="a",
    device="GPU-2",
    device_index=2,
    job="team/gpt",
    trainer_pod_uid="t",
    quota_bytes=GIB,
    placed_at=START,
)
SHM = [{"name": "shm", "mountPath": "/dev/shm"}]


def environment(container):
    return {each["name"]: each["value"] for each in container["env"]}


def crowded(**container):
    pod = template(**container)
    pod["spec"]["containers"].append({"name": "helper"})
    pod["spec"]["initContainers"] = [{"name": "setup"}]
    return pod


def trainer(settings=None, linked=True, **spec):
    return trainer_pod(job(**spec), Worker(index=1, pod="gpt-1", linked=linked), settings or Settings())[
        "spec"
    ]


def side(node=None, settings=None, **spec):
    builder = PodBuilder(task(**spec), settings or Settings())
    return builder.pod(PLACEMENT, node or NodeStatus(launch_gate=True))["spec"]


@pytest.mark.parametrize(("asked", "given"), [(None, 30), (0, 0), (45, 45), (86400, 60)])
def test_no_side_pod_can_keep_a_trainer_waiting_for_long(asked, given):
    slow = template()
    slow["spec"]["terminationGracePeriodSeconds"] = asked
    assert side(template=slow)["terminationGracePeriodSeconds"] == given


def test_our_resources_land_on_the_first_container_alone():
    for spec in (trainer(template=crowded(), harvest={"sharing": "Shared"}), side(template=crowded())):
        assert "freeride.dev/" in str(spec["containers"][0]["resources"])
        assert "freeride.dev/" not in str([spec["containers"][1], spec["initContainers"]])


@pytest.mark.parametrize(
    ("waits", "backend", "variable"),
    [("All", Backend.NVIDIA, "All"), ("Pipeline", Backend.NVIDIA, None), ("All", Backend.CPU, None)],
)
def test_the_observer_is_asked_for_only_where_all_waits_of_a_gpu_are(waits, backend, variable):
    given = environment(trainer(Settings(backend=backend), harvest={"waits": waits})["containers"][0])
    assert given.get(names.WAITS_ENV) == variable
    assert not given.keys() & {"LD_AUDIT", "LD_PRELOAD", "PYTHONPATH"}, "they would replace the image's"


@pytest.mark.parametrize("waits", ["Pipeline", "All"])
def test_no_release_and_no_choice_of_waits_changes_a_jobs_digest(waits):
    assert digest_of(job(harvest={"waits": waits})) == "f9bb59682faaa486"


def test_a_side_pods_other_containers_see_no_gpu():
    spec = side(template=crowded())
    containers = [*spec["containers"], *spec["initContainers"]]
    assert [environment(each)[names.VISIBLE_DEVICES_ENV] for each in containers] == ["GPU-2", "void", "void"]


def test_under_cdi_the_environment_gives_no_gpu():
    assert environment(side(NodeStatus(cdi=True))["containers"][0])[names.VISIBLE_DEVICES_ENV] == "void"


def test_an_images_own_preload_is_not_replaced_unless_the_template_switches_the_loader_off():
    assert "LD_PRELOAD" not in environment(side()["containers"][0])
    spec = side(template=template(env=[{"name": "LD_AUDIT", "value": ""}]))
    assert environment(spec["containers"][0])["LD_PRELOAD"] == names.GATE_LIBRARY


def test_the_launch_gate_is_preloaded_ahead_of_the_templates_own_library():
    spec = side(template=template(env=[{"name": "LD_PRELOAD", "value": "/lib/tcmalloc.so"}]))
    assert environment(spec["containers"][0])["LD_PRELOAD"] == f"{names.GATE_LIBRARY}:/lib/tcmalloc.so"
    assert "LD_PRELOAD" not in environment(side(NodeStatus(launch_gate=False))["containers"][0])


def test_only_mps_clients_give_up_their_own_shared_memory():
    pod, shared = template(volumeMounts=SHM), {"sharing": "Shared"}
    assert side(template=pod)["containers"][0]["volumeMounts"] == []
    assert trainer(template=pod, harvest=shared)["containers"][0]["volumeMounts"] == []
    assert trainer(template=pod)["containers"][0]["volumeMounts"] == SHM
    assert trainer(template=pod, harvest=shared, linked=False)["containers"][0]["volumeMounts"] == SHM


def test_an_unlinked_trainer_needs_nothing_of_ours():
    assert "freeride" not in str(trainer(harvest={"sharing": "Shared"}, linked=False)).lower()


def test_a_trainers_own_torchrun_variables_win():
    spec = trainer(template=template(env=[{"name": "PET_MASTER_PORT", "value": "1234"}]))
    assert [each["value"] for each in spec["containers"][0]["env"] if each["name"] == "PET_MASTER_PORT"] == [
        "1234"
    ]


def test_on_the_cpu_back_end_trainers_ask_for_cores_and_the_memory_limit_holds_the_quota():
    settings = Settings(backend=Backend.CPU, side_memory_limit_bytes=2 * GIB)
    assert trainer(settings)["containers"][0]["resources"]["limits"][names.CPU_DEVICE_RESOURCE] == 1
    container = side(settings=settings)["containers"][0]
    assert container["resources"]["limits"]["memory"] == "3072Mi"
    assert names.MPS_MEMORY_ENV not in environment(container)


def test_a_memory_request_above_the_default_limit_raises_the_limit():
    spec = side(template=template(resources={"requests": {"memory": "20Gi"}}))
    assert spec["containers"][0]["resources"]["limits"]["memory"] == "20480Mi"


def test_every_term_of_the_templates_affinity_is_pinned_to_the_node():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "xy"]
    pod = template()
    pod["spec"]["affinity"] = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": zones}}
    }
    untouched = copy.deepcopy(pod)
    spec = side(template=pod, settings=Settings(side_priority_class="low"))
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert terms == [
        zone | {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
        for zone in zones
    ]
    assert (spec["priorityClassName"], spec["restartPolicy"]) == ("low", "Never")
    assert pod == untouched


@pytest.mark.parametrize(
    ("build", "spec", "words"),
    [
        (side, {"template": template(resources={"limits": {"nvidia.com/mig-1g.5gb": 1}})}, "nvidia.com/mig"),
        (side, {"template": template(resources={"limits": {"freeride.dev/gpu-0": 1}})}, "freeride.dev/gpu-0"),
        (side, {"checkpoint": {"path": "/ckpt"}}, "no writable volume"),
        (side, {"template": template(resources={"requests": {"memory": "4GB"}})}, "'4GB' is not a quantity"),
        (trainer, {"template": template(resources={"limits": {"nvidia.com/gpu": 8}})}, "gpusPerWorker is 1"),
        (trainer, {"template": template(env=[{"value": "x"}])}, "'name' is missing"),
    ],
)
def test_a_template_that_cannot_work_is_refused_with_the_cause(build, spec, words):
    with pytest.raises(TemplateError, match=words):
        build(**spec)
