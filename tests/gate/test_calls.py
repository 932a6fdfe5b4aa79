"""The list of intercepted calls against CUDA's own header, which comes with torch."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from freeride import gate

HEADER = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include/cudaTypedefs.h")
pytestmark = pytest.mark.skipif(not HEADER.exists(), reason="needs CUDA 13's headers")
QUEUES_WORK = r"cu(Launch|Memcpy|Memset|GraphLaunch|StreamWait|StreamWrite|MemPrefetch)(?!.*MultiDevice)"


@pytest.fixture(scope="module")
def rows():
    """By name: the version from which each row holds, its kind, and the index of its stream."""
    folder = Path(gate.__file__).parent
    command = ["cc", "-E", "-P", "-DCALL(...)=__VA_ARGS__;", f"-I{folder}/pacing", folder / "common/calls.h"]
    found = {}
    for row in subprocess.check_output(command, text=True).split(";")[:-1]:
        _, name, since, _, kind, stream, _, _ = (field.strip() for field in row.split(","))
        if kind != "MEMORY":
            found.setdefault(name, []).append((int(since), kind, stream))
    return found


@pytest.fixture(scope="module")
def revisions():
    """Each function's name, version and parameters, but for those of 32-bit CUDA."""
    found = re.findall(r"\*PFN_(\w+?)_v(\d+)(?:_pt\w\w)?\)\((.*?)\);", HEADER.read_text(), re.DOTALL)
    return [
        (name, int(version), parameters.split(","))
        for name, version, parameters in found
        if not (int(version) < 3020 and re.match("cu(Mem|CtxCreate)", name)) and int(version) <= 13000
    ]


def test_every_call_that_queues_work_is_intercepted(rows, revisions):
    assert {name for name, _, _ in revisions if re.match(QUEUES_WORK, name)} - rows.keys() == set()


def test_each_revision_has_its_stream_where_its_row_says(rows, revisions):
    assert rows.keys() <= {name for name, _, _ in revisions}
    for name, version, parameters in revisions:
        if name in rows:
            _, kind, stream = [row for row in rows[name] if row[0] <= version][-1]
            places = [str(i) for i, each in enumerate(parameters) if each.split()[0] == "CUstream"]
            assert len(parameters) <= 11
            assert kind == "STREAM_END" or [stream] == (places or ["NONE"]), (name, version)
