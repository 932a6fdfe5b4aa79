"""An unchanged ResNet18 in a trainer's bubbles, measured once, as measure.py describes."""

import time
from dataclasses import dataclass

import pytest
import yaml

from e2e.cluster.kube import run
from e2e.cluster.prometheus import scraping
from e2e.cluster.supplied import assert_is_supplied
from e2e.gpu import measure
from e2e.gpu.user import RESNET18
from freeride_cli.bench.traces import TrainedIteration


@dataclass(frozen=True)
class Harvest:
    figures: dict
    iterations: list[TrainedIteration]  # those that were measured with the side task
    step_ends_ns: list[int]

    @property
    def seconds(self):
        return (self.iterations[-1].end_ns - self.iterations[0].start_ns) / 1e9


@pytest.fixture(scope="module")
def prometheus(chart, tmp_path_factory):
    kinds = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule")]
    text = chart.helm("template", chart.path, *kinds, "--set=monitoring.enabled=true,monitoring.interval=1s")
    objects = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
    monitors = [each for each in objects if each["kind"] == "PodMonitor"]
    (rules,) = (each for each in objects if each["kind"] == "PrometheusRule")
    with scraping(chart.kube, monitors, rules, tmp_path_factory.mktemp("prometheus")) as prometheus:
        yield prometheus


@pytest.fixture(scope="module")
def harvest(prometheus, trainer, alone, user, node, report):
    def note_heat(when):
        if user.on_gpu:
            report.figures(**{f"celsius_{when}": node.gpu("temperature.gpu")})

    plan = measure.Plan()
    user.wait(lambda: trainer.status()["stages"][0]["state"] == "Ready", "the bubbles to be on offer", 20)
    trainer.await_done(plan.warm_up + plan.baseline)
    applied = trainer.done()
    note_heat("before")
    user.start_task("resnet18", [*RESNET18, "--steps=0"])
    try:
        pod = user.await_steps("resnet18")["pod"]
        first = trainer.done() + plan.settle
        # A step's line is written a little after the step.
        trainer.await_done(first + plan.harvest + 1)
        step_ends_ns = [step["end_ns"] for step in user.kube.json_log(pod)]
        note_heat("with_side_task")
        report.figures(placement=user.placement("resnet18"), job=trainer.status())
    finally:
        user.delete("sidetasks", "resnet18")
    cool = trainer.done() + plan.cool_down
    trainer.await_done(cool + plan.baseline)
    note_heat("after")

    windows = measure.Windows(
        before=range(applied - plan.baseline, applied),
        harvest=range(first, first + plan.harvest),
        after=range(cool, cool + plan.baseline),
    )
    records = trainer.records()
    iterations = [TrainedIteration.from_record(record) for record in records]
    samples = {name: [numbers.start, numbers.stop] for name, numbers in vars(windows).items()}
    samples |= {
        name: [getattr(each, name) for each in iterations] for name in ("start_ns", "end_ns", "busy_ns")
    }
    report.samples("harvest-samples", samples | {"step_ends_ns": step_ends_ns})
    figures = measure.harvest_figures(windows, records, step_ends_ns, alone.step_ns)
    report.figures(harvest=figures)
    return Harvest(figures, [each for each in iterations if each.number in windows.harvest], step_ends_ns)


def test_the_yield_is_at_least_70_percent(harvest, on_gpu):
    assert harvest.figures["yield_"] >= 0.7, harvest.figures


def test_the_slowdown_is_at_most_1_percent(harvest, on_gpu):
    assert harvest.figures["slowdown"] <= 0.01, harvest.figures
    assert harvest.figures["slowdown_error"] <= 0.0025, "too noisy a run to tell"


def test_the_losses_are_those_of_a_run_without_a_side_task(harvest, trainer, alone, report):
    records = trainer.records()
    wrong = measure.wrong_losses(records, alone.losses)
    report.figures(losses={"compared": len(records), "wrong": len(wrong)})
    assert wrong == []


@pytest.mark.parametrize("metric", ["iterations", "training_seconds", "bubble_seconds", "harvested_seconds"])
def test_prometheus_agrees_with_the_programs(metric, harvest, prometheus, report):
    by_programs = {
        "iterations": len(harvest.iterations),
        "training_seconds": harvest.seconds,
        "bubble_seconds": sum(each.total_ns - each.busy_ns for each in harvest.iterations) / 1e9,
        "harvested_seconds": measure.working_seconds(
            harvest.step_ends_ns, harvest.iterations[0].start_ns, harvest.iterations[-1].end_ns
        ),
    }[metric]
    ended = time.time() - time.monotonic() + harvest.iterations[-1].end_ns / 1e9
    window = f"[{round(harvest.seconds * 1000)}ms] @ {ended:.3f}"

    (scraped,) = prometheus.values(f"increase(freeride_{metric}_total{window})")

    report.figures(**{metric: {"prometheus": scraped, "programs": by_programs}})
    assert scraped == pytest.approx(by_programs, rel=0.1)


def test_the_trainers_sdk_is_the_nodes(harvest, trainer, user):
    assert_is_supplied(user.kube, trainer.pod)


def test_doctor_finds_nothing_wrong(trainer, user):
    user.wait(lambda: trainer.status()["stages"][0]["state"] == "Ready", "the bubbles to be on offer", 20)
    # kubectl takes no option before a plugin's name.
    printed = run([*user.kube.target.kubectl, "freeride", "doctor", f"--namespace={user.kube.namespace}"])
    assert "sidecar" in printed
