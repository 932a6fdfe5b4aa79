"""An admin replaces FreeRide's own pods under a trainer and a side task."""

import time
from contextlib import contextmanager

import pytest

from e2e.gpu import measure

SIDECAR = "app.kubernetes.io/component=sidecar"
MPS = "app.kubernetes.io/component=mps"
# A stall of half an iteration fails. On a CPU that the whole cluster shares, times say nothing.
LONGEST_OVER_USUAL = 1.5


@pytest.fixture
def trainer_untouched(trainer, resnet18, alone, user, report):
    """After the block, harvesting must go on, with the savings so far, and training must not have noticed."""

    def harvested_seconds():
        return trainer.status()["savings"]["harvestedSeconds"]

    @contextmanager
    def block(name):
        before = user.wait(lambda: harvested_seconds() > 3 and harvested_seconds(), "some savings", 30)
        first = trainer.done() - 1
        yield
        user.await_steps(resnet18)
        stale = harvested_seconds()
        user.wait(lambda: harvested_seconds() != stale, "the job's savings to be written again", 20)
        after, records = harvested_seconds(), trainer.records()[first:]
        longest = measure.longest_over_usual(records)
        evictions = user.kube.status("st", resnet18).get("evictions", 0)
        figures = {"iterations": len(records), "longest_over_usual": longest, "evictions_so_far": evictions}
        report.figures(**{name: figures | {"harvested_seconds": [before, after]}})

        assert trainer.is_undisturbed()
        assert measure.wrong_losses(records, alone.losses) == []
        assert longest < LONGEST_OVER_USUAL or not user.on_gpu
        assert after >= before

    return block


def test_a_sidecar_restart_leaves_the_trainer_untouched(trainer_untouched, chart, user):
    def replaced():
        pods = chart.kube.list("pods", SIDECAR)
        return pods[0]["metadata"]["name"] != old and pods[0]["status"]["containerStatuses"][0]["ready"]

    old = chart.kube.list("pods", SIDECAR)[0]["metadata"]["name"]
    with trainer_untouched("sidecar_restart"):
        chart.kube("delete", "pod", old, "--timeout=30s")
        user.wait(replaced, "a new sidecar to be ready", 30)


def test_helm_upgrade_to_a_new_tag_leaves_the_trainer_untouched(trainer_untouched, chart, target):
    with trainer_untouched("upgrade"):
        chart.deploy(target.next_tag)

    (sidecar,) = chart.kube.list("pods", SIDECAR)
    assert sidecar["spec"]["containers"][0]["image"].endswith(f":{target.next_tag}")


def test_the_outdated_mps_pod_is_replaced_once_it_has_no_client(on_gpu, chart, user, target, report):
    def replaced():
        (pod, *others) = chart.kube.list("pods", MPS)
        is_new = pod["spec"]["containers"][0]["image"].endswith(f":{target.next_tag}")
        return is_new and not others and pod["status"]["containerStatuses"][0]["ready"]

    chart.deploy(target.next_tag)
    user.delete_all()
    began = time.monotonic()

    user.wait(replaced, "an MPS pod of the new tag", 45)

    report.figures(seconds_to_replace_mps=time.monotonic() - began)
