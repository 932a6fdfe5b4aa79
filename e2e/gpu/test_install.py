from e2e.gpu.user import REPLAY


def test_helm_test_passes_with_default_values(chart):
    assert "Succeeded" in chart.helm("test", "freeride", "--timeout=75s")


def test_both_programs_run_in_a_plain_pod_and_the_stage_learns(alone):
    assert len(alone.losses) == REPLAY
    # Or equal losses would say nothing about the weights.
    assert len(set(alone.losses)) > REPLAY / 2
