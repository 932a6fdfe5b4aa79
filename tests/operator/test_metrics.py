from freeride_api.job import JobStatus, Savings
from freeride_api.savings import Prices
from freeride_operator import metrics
from tests.operator.builders import job


def measured(name, phase, cost_saving):
    savings = Savings(cost_saving=cost_saving, training_price_per_hour=4, side_price_per_hour=1)
    return job(name).but(status=JobStatus(phase=phase, savings=savings))


def test_a_saving_is_a_series_only_while_its_job_runs_and_once_it_is_measured():
    jobs = {"1": measured("gpt", "Running", 0.25), "2": measured("new", "Running", None)}
    collector = metrics.Savings(jobs, Prices(4, 1))

    def series():
        return {
            (*each.labels.values(), each.value) for family in collector.collect() for each in family.samples
        }

    assert series() == {("team/gpt", 0.25), ("training", 4), ("side", 1)}
    jobs["1"] = measured("gpt", "Complete", 0.25)
    assert series() == {("training", 4), ("side", 1)}
