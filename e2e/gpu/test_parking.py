"""The unchanged programs of tests/gpu/test_parking.py, parked again and again in pods."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from e2e.cluster import manifests, parking
from e2e.harness.host import ROOT

PARKS = int(os.environ.get("FREERIDE_PARKS", 200))
SOURCES = ROOT / "tests/gpu/programs"
KINDS = ["torch", "expandable-graph", "cupy", "nvcc"]  # a device has four slots
MEBIBYTES = "64"


def variables(kind):
    return {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True" * ("expandable" in kind)}


def words(kind, python, folder):
    start = [f"{folder}/parked"] if kind == "nvcc" else [python, f"{folder}/parked.py"]
    return [*start, kind, MEBIBYTES]


@pytest.fixture
def shared(on_gpu, chart, alone, user, target):
    """With the programs in it, and the GPU free."""
    nvcc = Path(shutil.which("nvcc") or pytest.skip("needs nvcc")).resolve()
    shared = parking.Shared(user.kube, Path(target.results_dir, "shared"))
    shutil.copy(SOURCES / "parked.py", shared.folder)
    with subprocess.Popen([nvcc, "-arch=native", "-o", shared.folder / "parked", SOURCES / "parked.cu"]):
        user.kube.apply(*manifests.volume(user.kube.namespace, "toolkit", str(nvcc.parents[1])))
        user.delete_all()
        template = shared.mount(
            user.template(["python", "-c", parking.TRAINER, "import torch; held = torch.ones(9).cuda()"])
        )
        spec = {"maxRestarts": 0, "harvest": manifests.LENIENT, "template": template}
        user.kube.apply(manifests.resource(manifests.API_VERSION, "PipelineTrainingJob", "parks", spec))
    yield shared
    user.delete_all()
    shared.remove()


def start(user, shared, kind):
    template = shared.mount(user.template(shared.command(kind, *words(kind, "python", parking.MOUNT))))
    given = variables(kind)
    if kind == "cupy":  # which compiles its kernels as it runs
        manifests.mount(template, "toolkit", "/cuda", manifests.claim("toolkit"))
        template["spec"]["containers"][0]["volumeMounts"][-1]["readOnly"] = True
        given |= {"CUDA_PATH": "/cuda", "LD_LIBRARY_PATH": "/cuda/lib64", "CUPY_CACHE_DIR": "/tmp/cupy"}
    template["spec"]["containers"][0]["env"] += [{"name": name, "value": given[name]} for name in given]
    template["spec"]["terminationGracePeriodSeconds"] = 2
    spec = {"gpuMemory": "3Gi", "backoffLimit": 0, "template": template}
    shared.write(f"{kind}/go")
    user.kube.apply(manifests.resource(manifests.API_VERSION, "SideTask", kind, spec))


@contextlib.contextmanager
def waiting_alone(shared, kind):
    """The same program outside the cluster. It leaves the GPU alone until it is told its rounds."""
    (folder := shared.folder / f"{kind}-alone").mkdir()
    command = [*words(kind, sys.executable, shared.folder), folder]
    with subprocess.Popen(command, env=os.environ | variables(kind), stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            if not (folder / "go").exists():
                shared.write(folder / "go", "0")
            process.stdout.read()


def test_unchanged_programs_are_parked_200_times_and_keep_their_pods_and_their_results(shared, user, report):
    def parks(kind):
        status = user.kube.status("st", kind)
        return (status.get("placements") or [status["lastPlacement"]])[0]["parks"]

    with contextlib.ExitStack() as stack:
        for kind in KINDS:
            start(user, shared, kind)
        alone = {kind: stack.enter_context(waiting_alone(shared, kind)) for kind in KINDS}
        started = shared.await_work(KINDS, 70)
        report.figures(parking_errors={kind: shared.output(kind, "errors")[-2000:] for kind in KINDS})
        assert started

        began = time.monotonic()
        working = shared.park(started, PARKS, 5)
        figures = {"started": started, "worked_after_each": working, "seconds": time.monotonic() - began}
        report.figures(parking=figures)

        with contextlib.suppress(AssertionError):
            user.wait(lambda: all(parks(kind) >= PARKS for kind in working), "status to count the parks", 10)
        for kind in KINDS:
            shared.write(f"{kind}/stop")
        parking.soon(lambda: all(shared.output(kind).endswith("\n") for kind in working), 10)
        results = {kind: shared.output(kind).split()[-2:] for kind in working}
        for kind in working:
            shared.write(f"{kind}-alone/go", results[kind][0])
        for kind in working:
            identical = alone[kind].stdout.read().decode().split()[-2:] == results[kind]
            figures[kind] = {"identical": identical, "result": results[kind], "parks": parks(kind)}
            report.figures(parking=figures)

    # A pod that had been replaced would have begun its count of parks again.
    assert [
        kind for kind in working if figures[kind]["identical"] and figures[kind]["parks"] >= PARKS
    ] == KINDS
