import json
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.ci
def test_it_waits_as_long_as_its_trace_says_and_never_loads_the_sdk():
    program = (
        "import sys; from freeride_workloads.waiting_trainer import main; "
        "main('--device=cpu --layers=1 --compute=.001 --wait .01 .05 --iterations=3 --trace=-'.split()); "
        "print('freeride' in sys.modules)"
    )

    *lines, has_sdk = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()

    records = [json.loads(line) for line in lines]
    assert [record["iteration"] for record in records] == [0, 1, 2]
    for record in records:
        (woke_ns, _), (steps, wait_ns) = record["compute"][0], record["due"]
        assert 10e6 <= wait_ns <= min(50e6, woke_ns - record["start_ns"])
        assert steps == len(record["losses"])
    assert has_sdk == "False"


@pytest.mark.slow
@pytest.mark.ci
def test_one_that_frees_its_memory_tells_of_an_iteration_at_once_and_stops_in_its_wait():
    command = [sys.executable, "-m", "freeride_workloads.waiting_trainer", "--device=cpu", "--layers=1"]
    command += ["--compute=.001", "--wait", "3600", "3600", "--peak-bytes=1000000", "--trace=-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as trainer:
        record = json.loads(trainer.stdout.readline())
        trainer.terminate()
        assert (trainer.stdout.read(), trainer.wait()) == (b"", 0)
    assert (record["iteration"], record["due"]) == (0, [len(record["losses"]), 0])
