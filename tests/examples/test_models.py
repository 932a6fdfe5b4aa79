"""The examples of examples/models, on a CPU. Those with a public model download it."""

import importlib.util
import subprocess

import numpy as np
import pytest
import yaml

from freeride_api.task import SideTask
from tests.cli.test_sweeps import running
from tests.examples.programs import NAMES, Example, manifest

_NEEDS = {"generate": "transformers", "embed": "transformers", "lora": "peft", "jax_model": "jax"}
_CHAT_MODEL = "--model=HuggingFaceTB/SmolLM2-135M-Instruct"


def example(name, folder, lines):
    if not importlib.util.find_spec(_NEEDS[name]):
        pytest.skip(f"needs {_NEEDS[name]}")
    return Example(name, folder, lines)


def losses(printed):
    return [float(line.removeprefix("loss ")) for line in printed]


@pytest.mark.parametrize("name", NAMES)
def test_a_manifest_is_a_side_task_with_its_checkpoints_on_its_volume(name):
    task = manifest(name)
    (mount,) = task["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    assert SideTask.model_validate(task).spec.checkpoint.path.startswith(mount["mountPath"] + "/")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b" \r\n", "has no text"), ("été".encode("utf-16"), "is not UTF-8")],
)
def test_bad_input_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    embed, corpus = Example("embed", tmp_path, []), tmp_path / "corpus.txt"
    corpus.unlink() if content is None else corpus.write_bytes(content)
    done = subprocess.run(embed.command(), capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith(f"{corpus}: "), cause in done.stderr) == (1, True, True)


@pytest.mark.parametrize("name", ["generate", "embed", "lora"])
def test_a_batch_of_no_lines_is_refused(tmp_path, name):
    done = subprocess.run(
        Example(name, tmp_path, ["a"]).command("--batch=-1"), capture_output=True, text=True
    )
    assert (done.returncode, "-1 is not a whole number above 0" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["generate", "embed", "lora"])
def test_a_result_that_cannot_be_written_is_refused_before_the_work(tmp_path, name):
    job = Example(name, tmp_path, ["a"])
    taken = tmp_path / "corpus.txt" if name == "lora" else tmp_path
    done = subprocess.run(job.command(f"--output={taken}"), capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith(f"--output {taken}: ")) == (1, True)


@pytest.mark.slow
def test_a_prompt_that_is_too_long_for_the_model_is_refused_by_its_number(tmp_path):
    generate = example("generate", tmp_path, ["short", "", "long " * 500])
    done = subprocess.run(generate.command(*generate.offline(), "--batch=1"), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "prompts.txt: line 3 has 2501 tokens, and with 8 --new-tokens this model takes 2040" in done.stderr


@pytest.mark.slow
def test_an_example_starts_afresh_if_its_models_weights_have_changed(tmp_path):
    embed = example("embed", tmp_path, [f"Line {number}" for number in range(600)])
    import transformers

    shape = transformers.AutoConfig.from_pretrained(embed.offline()[0].removeprefix("--model="))
    transformers.ByT5Tokenizer().save_pretrained(folder := tmp_path / "model")
    for evict in (True, False):
        transformers.AutoModel.from_config(shape).save_pretrained(tmp_path / "new")
        for name in ("model.safetensors", "config.json"):
            (tmp_path / "new" / name).replace(folder / name)
        status, printed = embed.run(f"--model={folder}", "--batch=2", evict=evict)
        assert (status, printed[0]) == (75 * evict, "embedded up to line 2")


@pytest.mark.slow
@pytest.mark.ci
def test_a_public_model_answers_each_prompt(tmp_path):
    prompts = ["\ufeffWhat is the capital of France?\r", "", "Name the capital city of Japan, please."]
    generate = example("generate", tmp_path, prompts)
    assert generate.run(_CHAT_MODEL, "--new-tokens=12")[0] == 0
    france, japan = generate.rows()
    assert (france["line"], france["prompt"], japan["line"]) == (1, "What is the capital of France?", 3)
    assert "Paris" in france["answer"]
    assert "Tokyo" in japan["answer"]


@pytest.mark.slow
@pytest.mark.ci
def test_a_public_model_puts_lines_of_like_meaning_close_together(tmp_path):
    lines = ["A cat sleeps on the sofa.", "Shares fell sharply.", "The kitten is napping on a couch."]
    embed = example("embed", tmp_path, [*lines, lines[1], "far longer than the model can read " * 99])
    assert embed.run("--batch=3", "--tokens=9999")[0] == 0
    cat, shares, kitten, padded, _ = (np.array(row["vector"]) for row in embed.rows())
    assert cat @ kitten > 0.5 > 0.2 > cat @ shares
    assert shares @ padded == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
@pytest.mark.ci
def test_lora_teaches_a_public_model_its_text(tmp_path):
    lora = example("lora", tmp_path, ["Bubbles are idle time.", "A side task runs in bubbles."])
    status, printed = lora.run(_CHAT_MODEL, "--epochs=6", "--rate=2e-3")
    assert (status, len(printed), lora.result.exists()) == (0, 6, True)
    assert losses(printed)[-1] < losses(printed)[0] * 0.7


@pytest.mark.slow
@pytest.mark.ci
def test_the_jax_model_learns_its_text(tmp_path):
    job = example("jax_model", tmp_path, ["A side task runs in bubbles."] * 20)
    status, printed = job.run(*job.offline(), "--batch=4")
    assert status == 0
    assert losses(printed)[-1] < 1 < 4 < losses(printed)[0]
    assert np.load(job.result)["bytes"].shape == (256, 64)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_an_evicted_example_goes_on_and_gives_the_result_of_an_undisturbed_run(tmp_path, name):
    lines = [f"Line {number} of the text, {'and more ' * (number % 5)}" for number in range(200)]
    undisturbed, evicted = (example(name, tmp_path / each, lines) for each in ("undisturbed", "evicted"))
    _, expected = undisturbed.run(*undisturbed.offline(), "--batch=2")
    first_status, before = evicted.run(*evicted.offline(), "--batch=2", evict=True)
    second_status, after = evicted.run(*evicted.offline(), "--batch=2")
    assert (first_status, second_status, before + after) == (75, 0, expected)
    assert evicted.result.read_bytes() == undisturbed.result.read_bytes()


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("name", NAMES)
def test_a_manifest_runs_as_a_side_task_and_leaves_its_result_on_its_volume(tmp_path, name):
    job, task = example(name, tmp_path / "data", ["A side task runs in bubbles."] * 4), manifest(name)
    (container,) = task["spec"]["template"]["spec"]["containers"]
    container["command"] = job.command()[:2]  # in the place of the image's files
    container["args"] += [*job.offline(), "--batch=2"]
    task["spec"]["gpuMemory"] = "2Gi"  # here it is the host's
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(task))
    with running(tmp_path, "--side-file=task.yaml", f"--volume=data={job.data}", "--finish") as run:
        run.hear("starts on")
        (done,) = run.report()["side_tasks"]
    assert (done["outcome"], len(done["attempts"])) == ("Succeeded", 1), run.said
    assert job.result.stat().st_size > 0
