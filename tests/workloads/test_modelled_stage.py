import json
import subprocess
import sys


def test_a_replay_repeats_its_losses_and_no_full_collection_walks_torchs_objects():
    program = (
        "import gc; from freeride_workloads.modelled_stage import main; "
        "main(['--device=cpu', '--replay=3', '--iterations=7', '--trace=-']); print(len(gc.get_objects()))"
    )

    *lines, tracked = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()

    losses = [json.loads(line)["loss"] for line in lines]
    assert len(set(losses[:3])) == 3
    assert losses[3:] == losses[:4]
    assert int(tracked) < 20_000  # importing torch makes hundreds of thousands
