import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import freeride_auto_attach
from freeride import trainers
from tests.waiting import until

# A trainer of a version that cannot be hooked: it has the class, and none of its insides.
STRANGE_ENGINE = "class PipelineEngine:\n    def train_batch(self):\n        return 'trained'\n"
USE_ENGINE = """
from deepspeed.runtime.pipe import engine
print(type(engine.__loader__).__name__, *(engine.PipelineEngine().train_batch() for _ in range(2)))
"""


def python(code, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FREERIDE_")}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment | variables, capture_output=True, text=True)


def write_deepspeed(folder, source):
    (folder / "deepspeed/runtime/pipe").mkdir(parents=True)
    (folder / "deepspeed/__init__.py").touch()
    (folder / "deepspeed/runtime/pipe/engine.py").write_text(source)


@pytest.mark.parametrize(("setting", "loaded"), [("1", ["freeride_auto_attach"]), ("0", []), ("", [])])
def test_other_python_processes_load_nothing_of_the_sdk(tmp_path, setting, loaded):
    code = "import sys; print(*(name for name in sys.modules if name.startswith(('freeride', 'torch'))))"
    ran = python(code, tmp_path, FREERIDE_AUTO_ATTACH=setting)
    assert (ran.stdout.split(), ran.stderr) == (loaded, "")


def test_it_watches_for_every_trainer_that_has_a_hook():
    assert set(freeride_auto_attach._TRAINER_CLASSES) == {hook.module for hook in trainers._HOOKS}


def test_a_version_that_cannot_be_hooked_trains_on_after_one_warning(tmp_path):
    write_deepspeed(tmp_path, STRANGE_ENGINE)
    ran = python(USE_ENGINE, tmp_path, FREERIDE_AUTO_ATTACH="1")
    assert ran.stdout == "SourceFileLoader trained trained\n"
    assert ran.stderr.count("cannot hook PipelineEngine") == 1


@pytest.mark.parametrize("file", ["freeride.py", "freeride/__init__.py"])
def test_the_users_own_module_named_freeride_is_never_run(tmp_path, file):
    write_deepspeed(tmp_path, STRANGE_ENGINE)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("raise SystemExit('it ran')")
    ran = python(USE_ENGINE, tmp_path, FREERIDE_AUTO_ATTACH="1")
    assert (ran.returncode, ran.stdout) == (0, "SourceFileLoader trained trained\n")
    assert ran.stderr.count(f"{file} hides the SDK") == 1


def test_a_version_without_the_class_still_imports(tmp_path):
    write_deepspeed(tmp_path, "")
    ran = python("import deepspeed.runtime.pipe.engine", tmp_path, FREERIDE_AUTO_ATTACH="1")
    assert ran.returncode == 0
    assert "cannot attach to this trainer by itself" in ran.stderr


@pytest.mark.slow
@pytest.mark.ci
def test_freeride_run_harvests_a_script_that_never_mentions_it(tmp_path):
    script, done, report = Path(__file__).with_name("unaware.py"), tmp_path / "done", tmp_path / "report.json"
    assert "freeride" not in script.read_text().lower()
    train = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        script,
        done,
    ]
    work = "import freeride; [sum(range(400_000)) for _ in freeride.steps(range(60))]"
    side = [sys.executable, "-c", f"{work}; open({str(done)!r}, 'w')"]
    commands = ["--train", shlex.join(map(str, train)), "--side", shlex.join(side)]
    settings = ["--backend", "cpu", "--max-slowdown-percent", "100", "--report", report]
    with subprocess.Popen([sys.executable, "-m", "freeride_cli", "run", *commands, *settings]) as run:
        try:
            until(lambda: done.exists() or run.poll() is not None, "the side task to finish", seconds=240)
            assert done.exists()
        finally:
            done.touch()
    assert run.returncode == 0
    devices = json.loads(report.read_text())["devices"]
    assert sorted(stage for device in devices for stage in device["stages"]) == [0, 1]
    assert sum(device["harvested_seconds"] for device in devices) > 0
