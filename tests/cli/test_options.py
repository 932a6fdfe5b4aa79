"""What nobody can mean is refused before anything starts, by the option's name."""

import shlex
import sys

import pytest
import typer.main

import freeride_cli
from freeride_cli.app import app
from freeride_cli.commands import bench, demo, options, profile, run
from freeride_cli.local.child import command_line, shell

NEEDS = {"run": ["--train", "true", "--side", "true"], "profile": ["true"], "demo": [], "bench": []}
NUMERIC = [
    (name, parameter.opts[0])
    for name in NEEDS
    for parameter in typer.main.get_command(app).commands[name].params
    if parameter.type.name.startswith(("float", "int"))
]


class Started(Exception):
    pass


@pytest.fixture
def refusal(monkeypatch, capsys, tmp_path):
    def start(*_):
        raise Started

    def attempt(name, *arguments):
        monkeypatch.setattr(sys, "argv", ["freeride", name, *arguments, *NEEDS[name]])
        with pytest.raises((SystemExit, Started)) as ended:
            freeride_cli.main()
        if ended.type is Started:
            return None
        assert ended.value.code == 2
        return capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "Background", start)
    for module in (bench, demo, profile):
        monkeypatch.setattr(module, "interrupt_on_sigterm", start)
    return attempt


@pytest.mark.parametrize(("name", "flag"), NUMERIC)
@pytest.mark.slow
@pytest.mark.ci
def test_no_numeric_option_takes_what_is_no_quantity(refusal, name, flag):
    # `profile` may run until its task ends, and checks --device against the machine.
    huge = [] if name == "profile" else ["inf", "1" + "0" * 30]
    for value in ("nan", "-1", "-inf", "", *huge):
        assert flag in (refusal(name, f"{flag}={value}") or ""), value


@pytest.mark.parametrize("flag", ["--trainer-memory", "--memory-headroom", "--gpu-memory"])
def test_memory_needs_a_size_that_a_device_could_have(refusal, flag):
    for value in ("60", "60000", "0.5", "60k", "60m", "60Pi", "1e30", "-1Gi", "nan", ""):
        assert flag in (refusal("run", f"{flag}={value}") or ""), value
    assert options.memory_bytes(flag, "64424509440") == options.memory_bytes(flag, "60Gi") == 60 << 30


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --trainer-memory 60", "60 means 60 bytes"),
        ("run --gpu-memory 0", "--gpu-memory"),
        ("bench --step-pattern loss", "needs --side"),
        ("bench --side true --ballast 1Gi", "do nothing to --side"),
        ("run --training-price 1e-320", "--training-price"),
        ("run --checkpoint-grace 20", "write it like 500ms"),
        ("run --checkpoint-grace 999h", "--checkpoint-grace"),
        ("run --checkpoint-dir ck --checkpoint-interval 0s", "--checkpoint-interval"),
        ("run --checkpoint-interval 1m", "needs --checkpoint-dir"),
        ("run --resume-changed", "needs --checkpoint-dir"),
        ("run --checkpoint-dir /proc/self", "--checkpoint-dir: cannot write in"),
        ("run --checkpoint-dir /dev/null", "--checkpoint-dir: cannot write in"),
        ("run --report /dev/null/report.json", "--report: cannot write"),
        ("run --report -", "--report: - is not taken"),
        ("run --report same --trace ./same", "--report and --trace both name"),
        ("run --train false", "--train is given more than once"),
        ("bench --width 1000", "--width"),
        ("bench --patience 0s", "--patience"),
        ("bench --side ' '", "needs a command"),
        ("bench --side true --mode iterative", "--mode imperative"),
        ("bench --side true --step-pattern '('", "--step-pattern"),
        ("bench --trainer stalls --stages 8", "no pipeline"),
        ("bench --trainer stalls --baseline-iterations 1", "2 or more"),
        ("bench --trainer rollouts --mode signals", "--mode imperative"),
        ("""bench --task-arguments "--data 'x" """, "--task-arguments"),
    ],
)
def test_the_refusal_names_the_cause(refusal, line, words):
    assert words in refusal(*shlex.split(line))


@pytest.mark.parametrize(
    "line",
    [
        "run --trainer-memory 0 --memory-headroom 0 --gpu-memory 512Mi --side-price 0",
        "run --checkpoint-dir new/folder --checkpoint-grace 0s --checkpoint-interval 1h30m",
        "run --report /dev/null --trace /dev/null",
        "profile --seconds inf",
        "bench --width 96 --jitter-percent 0 --settle 0",
        "demo --max-slowdown-percent 0.01",
    ],
)
def test_what_makes_sense_is_taken(refusal, line):
    assert refusal(*shlex.split(line)) is None


def test_a_shell_is_used_only_for_what_needs_one():
    assert command_line("""cat 'a $b;' "c d" --e=1""") == ["cat", "a $b;", "c d", "--e=1"]
    assert command_line("A=1 cat") == ["/usr/bin/env", "A=1", "cat"]
    for line in (
        "cat $A",
        'cat "$A"',
        "cat *",
        "cat ~",
        "cat >a",
        "cat; cat",
        "cat\ncat",
        "exit 1",
        "A=1",
        "cat 'a",
    ):
        assert command_line(line) == shell(line)
