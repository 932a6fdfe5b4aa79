import json
import os
import runpy
import signal
import sys

import pytest
import torch

from freeride_workloads import graph_sgd, pagerank, resnet18, runner, trace, watermark

NAMES = ["resnet18", "resnet50", "vgg19", "pagerank", "graph_sgd", "watermark"]
INTERFACES = {"iterative": ([], 75), "plain": (["--plain"], 143)}


def steps_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(path):
    if path.is_dir():
        return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}
    if path.suffix == ".pt":
        saved = torch.load(path)
        return {**saved, "model": {name: value.tolist() for name, value in saved["model"].items()}}
    return path.read_bytes()


@pytest.fixture
def sigterm_in_third_step(monkeypatch, tmp_path):
    """Sends this process a real SIGTERM, once, and gives the task somewhere to checkpoint."""
    monkeypatch.setenv("FREERIDE_CHECKPOINT_DIR", str(tmp_path / "checkpoints"))
    append = trace.TraceFile.append

    def append_and_signal(file, record):
        append(file, record)
        if record["step"] == 2:
            assert callable(signal.getsignal(signal.SIGTERM))
            os.kill(os.getpid(), signal.SIGTERM)

    return lambda: monkeypatch.setattr(trace.TraceFile, "append", append_and_signal)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("name", NAMES)
def test_each_runs_as_a_module_on_input_that_it_calls_generated(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--steps", "2", "--trace", str(tmp_path / "trace")])
    runpy.run_module(f"freeride_workloads.{name}", run_name="__main__")
    first, second = steps_in(tmp_path / "trace")
    assert (first["step"], second["step"]) == (0, 1)
    assert first["start_ns"] < first["end_ns"] <= second["start_ns"] < second["end_ns"]
    assert "generated input" in capsys.readouterr().err


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("program", [resnet18, pagerank, graph_sgd, watermark])
def test_a_terminated_task_resumes_to_the_same_result(
    program, interface, tmp_path, pictures, monkeypatch, sigterm_in_third_step
):
    table = tmp_path / "table.csv"
    table.write_text("".join(f"{row % 31},{row * row % 17},{row % 5}\n" for row in range(100)))
    inputs = {
        resnet18: ["--data", str(pictures), "--epochs", "3"],
        pagerank: ["--graph", str(table)],
        graph_sgd: ["--ratings", str(table)],
        watermark: ["--data", str(pictures)],
    }[program]
    flags, status = INTERFACES[interface]

    def run(name):
        output = tmp_path / (f"{name}.pt" if program is resnet18 else name)
        program.main([*inputs, *flags, "--output", str(output), "--trace", str(tmp_path / f"{name}.trace")])
        return contents(output), [step["step"] for step in steps_in(tmp_path / f"{name}.trace")]

    undisturbed = run("undisturbed")
    sigterm_in_third_step()
    with pytest.raises(SystemExit) as ended:
        run("disturbed")
    assert ended.value.code == status
    assert run("disturbed") == undisturbed


def test_an_endless_plain_task_ends_cleanly_on_sigterm(tmp_path, sigterm_in_third_step):
    sigterm_in_third_step()
    pagerank.main(["--plain", "--steps", "0", "--trace", str(tmp_path / "trace")])
    assert len(steps_in(tmp_path / "trace")) == 3


def test_a_plain_task_runs_without_waiting_for_a_sidecar(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("FREERIDE_SOCKET", str(tmp_path / "absent.sock"))
    pagerank.main(["--plain", "--steps", "20", "--trace", "-"])
    assert [json.loads(line)["step"] for line in capfd.readouterr().out.splitlines()] == list(range(20))


@pytest.mark.parametrize("interface", INTERFACES)
def test_the_checkpoint_of_another_input_is_refused_and_kept(
    interface, tmp_path, refusal, sigterm_in_third_step
):
    graph = tmp_path / "graph.txt"
    graph.write_text("1 2\n2 3\n")
    arguments = [*INTERFACES[interface][0], "--graph", str(graph), "--trace", str(tmp_path / "trace")]
    sigterm_in_third_step()
    with pytest.raises(SystemExit):
        pagerank.main(arguments)
    saved = contents(tmp_path / "checkpoints")
    graph.write_text("1 2\n2 1\n")
    assert "made with another graph" in refusal(pagerank, *arguments)
    assert contents(tmp_path / "checkpoints") == saved


def test_a_missing_gpu_is_reported(refusal):
    assert "no GPU" in refusal(pagerank, "--device", "cuda")


@pytest.mark.parametrize(
    ("arguments", "total"), [(["--steps=7"], 7), (["--steps=0"], None), (["--epochs=2"], 16)]
)
def test_a_task_tells_its_length_unless_it_has_no_end(arguments, total):
    task = runner.build(resnet18.ResNet18, arguments)
    task.create()
    task.init("cpu")
    assert task.total_steps == total
