"""Programs under the loader, compared with the same programs without it.

FREERIDE_TEST_PYTHONS adds interpreters, separated by colons.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from freeride import gate

PYTHONS = [
    *filter(os.path.exists, ["/usr/bin/python3"]),
    *filter(None, os.environ.get("FREERIDE_TEST_PYTHONS", "").split(":")),
]
SEES = """
import os, sys
own = sys.modules.get("sitecustomize")
print([sys.argv, sys.executable, sys.path, own and own.__file__, open("/proc/self/comm").read()])
print(sorted(item for item in os.environ.items() if item[0] != "LD_AUDIT"))
"""
WHICH_SDK = "import freeride; print(freeride.__file__)"
# More static TLS than glibc has to spare under LD_AUDIT, as jemalloc takes.
OWN_PRELOAD = """
__thread char cache[65536] __attribute__((tls_model("initial-exec")));
int getppid(void) { return cache[0] + 4242; }
"""
HELLO = '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }'


@pytest.fixture
def run(library, tmp_path):
    def run(*command, **variables):
        ours = {"PATH": os.defpath, "FREERIDE_AUTO_ATTACH": "1", "LD_AUDIT": str(library)}
        environment = {name: str(value) for name, value in (ours | variables).items() if value is not None}
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture
def unchanged(run):
    """The output, which is that of a run without the loader."""

    def compare(*command, **variables):
        status, output, errors = run(*command, **variables)
        assert (status, output, errors) == run(*command, **variables, LD_AUDIT=None)
        assert (status, errors) == (0, "")
        return output

    return compare


@pytest.fixture(scope="session")
def own_preload(cc):
    return cc("own.so", OWN_PRELOAD, "-shared", "-fPIC")


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def site_packages(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


def test_a_python_without_the_sdk_gets_it_and_nothing_else(run, bare_python, library):
    assert run(bare_python, "-c", WHICH_SDK) == (0, f"{library.parents[1]}/freeride/__init__.py\n", "")
    assert "ModuleNotFoundError" in run(bare_python, "-c", "import not_the_sdk")[2]


@pytest.mark.parametrize("python", PYTHONS)
def test_so_does_any_build_of_python_that_is_new_enough(run, python, library):
    code = f"import sys; sys.version_info < (3, 10) and sys.exit(3); {WHICH_SDK}"
    assert run(python, "-B", "-c", code) in [
        (0, f"{library.parents[1]}/freeride/__init__.py\n", ""),
        (3, "", ""),
    ]


def test_an_installed_sdk_comes_first(unchanged, bare_python):
    (site_packages(bare_python) / "freeride.py").touch()
    assert unchanged(bare_python, "-c", WHICH_SDK).startswith(str(site_packages(bare_python)))


def test_a_folder_named_freeride_hides_nothing_and_keeps_its_modules(run, bare_python, tmp_path):
    (tmp_path / "freeride").mkdir()
    (tmp_path / "freeride/mine.py").write_text("print('mine')")
    assert run(bare_python, "-c", "from freeride import attach, mine") == (0, "mine\n", "")


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("path", [None, "", "own", ":own:"])
def test_python_sees_its_own_path_variables_and_sitecustomize(unchanged, tmp_path, python, path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('customized')")
    output = unchanged(python, "-B", "-c", SEES, "an argument", "", PYTHONPATH=path)
    assert output.count("customized") == bool(path)


@pytest.mark.parametrize(
    "flags",
    [
        "-I",
        "-E",
        "-uS",
        "-X utf8 -I",
        "-Wignore -sE",
        "--check-hash-based-pycs never -I",
        "-X dev",
        "-W ignore::ImportWarning",
    ],
)
def test_pythons_flags_keep_their_meaning(run, bare_python, flags):
    command = [bare_python, *flags.split(), "-c"]
    assert run(*command, SEES, "-I") == run(*command, SEES, "-I", LD_AUDIT=None)
    assert (run(*command, WHICH_SDK, "-I")[0] == 0) == (flags in ("-X dev", "-W ignore::ImportWarning"))


def test_a_sitecustomize_that_fails_is_reported_as_before(run, bare_python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import missing")
    status, _, errors = ran = run(bare_python, "-c", "", PYTHONPATH=tmp_path)
    assert ran == run(bare_python, "-c", "", PYTHONPATH=tmp_path, LD_AUDIT=None)
    assert (status, "No module named 'missing'" in errors) == (0, True)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_wrapper_may_replace_both_variables(run, bare_python, own_preload, shell):
    code = "import freeride, os; print(os.getppid(), os.environ['LD_PRELOAD'], os.environ['PYTHONPATH'])"
    wrapper = f'export LD_PRELOAD={own_preload} PYTHONPATH=/src; env "$@"'
    assert run(shell, "-c", wrapper, "-", bare_python, "-c", code) == (0, f"4242 {own_preload} /src\n", "")


def test_a_pythons_children_get_the_sdk_too(run, bare_python):
    code = f"import os, subprocess, sys; subprocess.run([sys.executable, '-c', {WHICH_SDK!r}], check=True)"
    assert run(bare_python, "-c", code)[::2] == (0, "")


def test_however_a_program_is_started_it_keeps_its_name_arguments_and_preload(
    unchanged, bare_python, own_preload, tmp_path
):
    sees = SEES + "print(os.getppid())"
    direct = script(tmp_path / "direct.py", f"#!{bare_python} -u\n{sees}")
    script(tmp_path / "by-env.py", f"#!/usr/bin/env {bare_python}\n{sees}")
    nested = script(tmp_path / "nested", f"#!{direct}\n")
    linker = re.search(r"/\S*/ld-linux\S*", Path("/proc/self/maps").read_text())[0]
    by_descriptor = "import os, sys; os.execve(os.open(sys.executable, 0), sys.argv[1:], os.environ)"
    nameless = sees.replace("/proc/self/comm", os.devnull)
    for command in (
        [direct, direct, ""],
        ["./by-env.py", "a b"],
        [nested, "x"],
        ["bash", "-c", 'exec -a other "$@"', "-", "/usr/bin/python3", "-c", sees],
        [linker, bare_python, "-c", nameless, ""],
        [bare_python, "-c", by_descriptor, bare_python, "-c", nameless],
    ):
        assert unchanged(*command, LD_PRELOAD=own_preload).endswith("4242\n")


@pytest.mark.parametrize("flag", ["-static", "-fsanitize=address"])
def test_unusual_programs_run_as_before(unchanged, cc, flag):
    assert unchanged(cc("hello", HELLO, flag), ASAN_OPTIONS="detect_leaks=0") == "hello\n"


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-gcc")
def test_a_musl_program_runs_as_before(unchanged, cc):
    assert unchanged(cc("hello", HELLO, compiler="musl-gcc"), FREERIDE_WAITS="All") == "hello\n"


@pytest.mark.parametrize(
    "lost",
    [
        "freeride_auto_attach/libfreeride_loader.so",
        "freeride_auto_attach/startup/sitecustomize.py",
        "freeride_auto_attach/startup/freeride_supplied.py",
        "freeride_auto_attach/__init__.py",
    ],
)
def test_python_keeps_its_path_and_sitecustomize_whichever_file_is_lost(
    run, library, bare_python, tmp_path, lost
):
    copy = shutil.copytree(library.parents[1], tmp_path / "copy")
    (copy / lost).unlink()
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    command, variables = [bare_python, "-B", "-c", SEES], {"PYTHONPATH": tmp_path, "FREERIDE_WAITS": "All"}
    damaged = run(*command, **variables, LD_AUDIT=copy / library.parent.name / library.name)
    assert damaged[:2] == run(*command, **variables, LD_AUDIT=None)[:2]


@pytest.mark.skipif(not shutil.which("gdb", path=os.defpath), reason="needs gdb")
def test_a_debugger_stops_where_it_is_told(run, cc):
    _, output, _ = run("gdb", "-batch", "-ex=break main", "-ex=run", cc("hello", HELLO))
    assert re.search(r"Breakpoint 1, .* main", output)


def test_ldd_lists_nothing_of_ours(run):
    status, output, errors = run("ldd", "/bin/sh")
    assert (status, "libc" in output, "freeride" in output, errors) == (0, True, False, "")


def test_beside_another_audit_module_it_does_nothing(run, library, cc):
    other = cc("other.so", "unsigned la_version(unsigned version) { return version; }", "-shared", "-fPIC")
    status, output, errors = run("cat", "/proc/self/maps", LD_AUDIT=f"{other}:{library}")
    assert (status, "other.so" in output, library.name in output, errors) == (0, True, False, "")


@pytest.mark.parametrize("setting", [None, "0"])
def test_unasked_it_leaves_the_program_and_its_children(run, own_preload, setting):
    command = ["sh", "-c", "env; cat /proc/$$/maps"]
    status, output, errors = run(*command, FREERIDE_AUTO_ATTACH=setting, LD_PRELOAD=own_preload)
    assert (status, "libfreeride" in output, errors) == (0, False, "")


def test_the_observer_is_loaded_for_all_waits_only_and_if_it_is_there(
    run, library, cc, own_preload, tmp_path
):
    copy = shutil.copytree(library.parents[1], tmp_path / "copy") / library.parent.name / library.name

    def observed(waits):
        wrapper = f"LD_PRELOAD={own_preload} cat /proc/self/maps"
        status, maps, errors = run("sh", "-c", wrapper, LD_AUDIT=copy, FREERIDE_WAITS=waits)
        assert (status, own_preload.name in maps, errors) == (0, True, "")
        return gate.OBSERVER_NAME in maps

    assert not observed("All")
    shutil.copy(cc(gate.OBSERVER_NAME, "", "-shared"), tmp_path / "copy/freeride/gate")
    assert [observed(waits) for waits in ("All", "Pipeline", None)] == [True, False, False]


@pytest.mark.parametrize("wrapper", ["", "export LD_PRELOAD={own};", "unset LD_PRELOAD;"])
def test_a_side_task_gets_the_gate_and_keeps_its_own_preload(
    run, library, cc, own_preload, tmp_path, wrapper
):
    loader = shutil.copy(library, tmp_path)
    shutil.copy(cc(gate.LIBRARY_NAME, "", "-shared"), tmp_path)
    script = wrapper.format(own=own_preload) + "printenv LD_PRELOAD; cat /proc/self/maps"
    own = None if "export" in wrapper else own_preload
    status, output, errors = run(
        "sh", "-c", script, LD_AUDIT=loader, LD_PRELOAD=own, FREERIDE_AUTO_ATTACH=None
    )
    assert (status, gate.LIBRARY_NAME in output, errors) == (0, True, "")
    assert (
        output.startswith(f"{own_preload}\n")
        == (output.count(own_preload.name) > 1)
        == ("unset" not in wrapper)
    )


def test_the_gate_comes_before_a_side_tasks_own_preload(run, library, cc, own_preload, tmp_path):
    """Or one that replaces dlsym would lead the program past it."""
    loader = shutil.copy(library, tmp_path)
    shutil.copy(cc(gate.LIBRARY_NAME, "int getppid(void) { return 7; }", "-shared", "-fPIC"), tmp_path)
    assert run("sh", "-c", "echo $PPID", LD_AUDIT=loader, LD_PRELOAD=own_preload) == (0, "7\n", "")
