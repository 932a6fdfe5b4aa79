"""What a side task reports outlasts its step gate, until a later gate says otherwise."""

import os

import pytest

from freeride.pages import Page, ReportWord, Start
from freeride_api.states import Gate
from freeride_sidecar.ipc.gates import Gates


@pytest.fixture
def gates():
    gates = Gates()
    yield gates
    gates.close()


def report_and_leave(gates, **words):
    descriptors = gates.connect("link", Gate.STEP, os.getpid())
    page = Page(descriptors[1])
    for name, value in words.items():
        page.words[ReportWord[name]] = value
    gates.disconnect("link", Gate.STEP)
    for descriptor in descriptors:
        os.close(descriptor)


def test_a_resume_stands_until_another_loop_finds_a_checkpoint(gates):
    report_and_leave(gates, START=Start.RESUMED, LOADED_STEPS=7)
    report_and_leave(gates, STEPS=2)
    assert (gates.start, gates.progress(ReportWord.LOADED_STEPS)) == ("RESUMED", 7)
    report_and_leave(gates, START=Start.OTHER_WORK)
    assert (gates.start, gates.progress(ReportWord.LOADED_STEPS)) == ("OTHER_WORK", 0)


def test_a_failed_checkpoint_stands_until_one_succeeds(gates):
    report_and_leave(gates, FAILED_CHECKPOINTS=2)
    report_and_leave(gates, LOADED_STEPS=5, CHECKPOINTED_STEPS=5)
    assert gates.progress(ReportWord.FAILED_CHECKPOINTS) == 2
    report_and_leave(gates, LOADED_STEPS=5, CHECKPOINTED_STEPS=6)
    assert gates.progress(ReportWord.FAILED_CHECKPOINTS) == 0


@pytest.mark.parametrize("number", [Start.NEW, 99])
def test_a_new_or_unknown_start_has_no_name(gates, number):
    report_and_leave(gates, START=number)
    assert gates.start == ""


def test_a_loops_length_stands_until_another_loop_begins(gates):
    report_and_leave(gates, TOTAL_STEPS=40)
    assert gates.progress(ReportWord.TOTAL_STEPS) == 40
    for descriptor in gates.connect("later", Gate.STEP, os.getpid()):
        os.close(descriptor)
    assert gates.progress(ReportWord.TOTAL_STEPS) == 0
