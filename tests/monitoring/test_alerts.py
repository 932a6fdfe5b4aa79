import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
FILES = ROOT / "helm" / "freeride" / "files"
CASES = Path(__file__).with_name("alert_cases.yaml")
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, of Debian's prometheus package")
def test_alerts_fire_and_stay_quiet_as_the_cases_say():
    result = subprocess.run(["promtool", "test", "rules", CASES], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_has_a_runbook_and_a_case_of_each_outcome(rule):
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    page, _, anchor = rule["annotations"]["runbook"].partition("#")

    assert {"exp_alerts" in case for case in cases if case["alertname"] == rule["alert"]} == {True, False}
    assert f"\n### {anchor}\n" in (ROOT / page).read_text().lower()


@pytest.mark.parametrize("file", ["alerts.yaml", "dashboard.json"])
def test_queries_use_only_documented_metrics(file):
    page = (ROOT / "docs" / "metrics.md").read_text()
    used = {
        re.sub("_(sum|count)$", "", name) for name in re.findall(r"freeride_\w+", (FILES / file).read_text())
    }

    assert used
    assert not {name for name in used if f"`{name}`" not in page}
