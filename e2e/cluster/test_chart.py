import pytest

from e2e.cluster.kube import Refused


def test_helm_test_passes(cpu):
    assert "Succeeded" in cpu.helm("test", "freeride")


@pytest.mark.parametrize(
    "value", ["backend=tpu", "kubeletDirectory=/data", "sideTasks.priorityClass.value=5"]
)
def test_the_values_schema_refuses_a_mistake(cpu, value):
    with pytest.raises(Refused, match="schema"):
        cpu.helm("template", "freeride", cpu.chart, f"--set={value}")
