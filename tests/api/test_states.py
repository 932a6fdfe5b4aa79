import pytest
from pydantic import ValidationError

from freeride import State, pages
from freeride_api import states
from freeride_api.node import DeviceReport


def report(state, **task):
    return {"index": 0, "id": "GPU-a", "state": state, "tasks": [{"owner": "uid"} | task]}


def test_a_report_is_read_into_enums():
    device = DeviceReport.model_validate(report("Ready", gate="StepGate", eviction={"reason": "Flooding"}))
    assert device.state is states.DeviceState.READY
    assert device.tasks[0].gate is states.Gate.STEP
    assert device.tasks[0].eviction.reason.is_tasks_own


def test_a_newer_sidecars_values_are_read_and_written_back_as_they_are():
    device = DeviceReport.model_validate(report("Parked", eviction={"reason": "Overheated"}))
    written = device.to_json()
    assert (written["state"], written["tasks"][0]["eviction"]["reason"]) == ("Parked", "Overheated")
    assert written["tasks"][0]["gate"] == ""
    assert not device.tasks[0].eviction.reason.is_tasks_own
    assert "Parked" not in list(states.DeviceState)
    with pytest.raises(ValidationError):
        DeviceReport.model_validate(report(7))


def test_the_sdks_states_and_starts_all_have_a_name_in_status():
    assert list(states.TaskState) == [each.name for each in State]
    assert list(states.Start) == [each.name for each in pages.Start if each is not pages.Start.NEW]
