"""The list of intercepted calls against CUDA's own header, which comes with torch."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from freeride import gate

HEADER = next((h for each in sys.path for h in Path(each).glob("nvidia/cu13/include/cudaTypedefs.h")), None)
pytestmark = pytest.mark.skipif(HEADER is None, reason="needs CUDA 13's headers")
QUEUES_WORK = r"cu(Launch|Memcpy|Memset|GraphLaunch|StreamWait|StreamWrite|MemPrefetch)(?!.*MultiDevice)"


@pytest.fixture(scope="module")
def table():
    folder = Path(gate.__file__).parent
    command = ["cc", "-E", "-P", "-DCALL(...)=__VA_ARGS__;", f"-I{folder}/pacing", folder / "common/calls.h"]
    rows = subprocess.check_output(command, text=True).split(";")[:-1]
    return [[field.strip() for field in row.split(",")] for row in rows]


@pytest.fixture(scope="module")
def rows(table):
    """By name: the version from which each row holds, its kind, and the index of its stream."""
    found = {}
    for _, name, since, _, kind, stream, _, _ in table:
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


def test_every_entry_point_is_intercepted_or_listed_with_the_reason_why_not(rows):
    listed = set(re.sub("#.*", "", Path(__file__).with_name("unintercepted.txt").read_text()).split())
    declared = set(re.findall(r"\*PFN_(\w+?)_v\d+", HEADER.read_text()))
    declared |= set(re.findall(r"CUresult CUDAAPI (cu[^\W_]+)", HEADER.with_name("cuda.h").read_text()))
    assert declared - rows.keys() - listed == set(), "give each a row in calls.h, or list it"
    assert listed & rows.keys() == set()


@pytest.mark.parametrize("flags", [[], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]])
def test_the_symbol_that_a_program_links_to_has_a_row(table, flags):
    names = sorted({name for _, name, *_ in table if name.startswith("cu")})
    source = f"#include <cuda.h>\nSYMBOLS {' '.join(names)}"
    command = ["cc", "-E", "-P", f"-I{HEADER.parent}", *flags, "-"]
    linked = subprocess.check_output(command, input=source, text=True).partition("SYMBOLS")[2].split()
    assert len(linked) == len(names)
    defined_in_the_header = {"cuGetProcAddress_v2_ptsz"}
    assert set(linked) - defined_in_the_header - {symbol for symbol, *_ in table} == set()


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
