import json
import subprocess
import sys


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
