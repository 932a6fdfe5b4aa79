"""The SDK under the Pythons that ML images have, which are not the sidecar's.

FREERIDE_TEST_PYTHONS adds interpreters, separated by colons.
"""

import os
import sys
from pathlib import Path

import pytest

import freeride
from freeride_api.states import DeviceState, Gate
from tests.sidecar import programs
from tests.sidecar.rig import open_rig
from tests.waiting import until

# What a build against an old libc lacks.
OLD_LIBC = """
import fcntl, os, signal
for module in (fcntl, os, signal):
    for name in dir(module):
        if any(part in name.lower() for part in ("memfd", "mfd_", "seal", "pidfd", "eventfd", "getrandom")):
            delattr(module, name)
"""
FINDS_SDK = f"""
import sys
sys.path.append({str(Path(freeride.__file__).parents[1])!r})
"""
OTHERS = [
    *filter(os.path.exists, ["/usr/bin/python3"]),
    *filter(None, os.environ.get("FREERIDE_TEST_PYTHONS", "").split(":")),
]


@pytest.mark.parametrize(
    ("python", "preamble"),
    [
        pytest.param(sys.executable, OLD_LIBC, id="old libc"),
        *(pytest.param(each, "", id=each) for each in OTHERS),
    ],
)
def test_a_trainer_is_harvested_and_a_side_task_steps(tmp_path, python, preamble):
    def command(source, argument):
        return [python, "-S", "-c", preamble + FINDS_SDK + source, argument]

    with open_rig(tmp_path) as rig:
        rig.node.start_trainer(command(programs.TRAINER, tmp_path))
        rig.await_state(DeviceState.READY)
        side = rig.side(command(programs.STEPPING, tmp_path / "steps"))

        until(lambda: side.snapshot().steps > 10, "steps")

        assert side.snapshot().gate is Gate.STEP
        (tmp_path / "stop").touch()
