"""Runs the programs of examples/models as their manifests do."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import yaml

FOLDER = Path(__file__).parents[2] / "examples/models"
_SMALL = {"vocab_size": 384, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
_ARCHITECTURES = {"generate": "llama", "lora": "llama", "embed": "bert"}
_RESULTS = {
    "generate": "answers.jsonl",
    "embed": "vectors.jsonl",
    "lora": "adapter/adapter_model.safetensors",
    "jax_model": "weights.npz",
}
NAMES = tuple(_RESULTS)


def manifest(name):
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_text())


class Example:
    """One example, with a folder in the place of its volume."""

    def __init__(self, name, data, lines):
        self.name, self.data, self.result = name, data, data / _RESULTS[name]
        data.mkdir(exist_ok=True)
        for file in ("prompts.txt", "corpus.txt"):
            (data / file).write_text("\n".join(lines))

    def command(self, *options):
        (container,) = manifest(self.name)["spec"]["template"]["spec"]["containers"]
        _, program, *arguments = container["command"] + container["args"]
        arguments = [each.replace("=/data/", f"={self.data}/") for each in arguments]
        return [sys.executable, str(FOLDER / Path(program).relative_to("/examples")), *arguments, *options]

    def offline(self):
        """The options for a small model that needs no download."""
        if self.name == "jax_model":
            return ["--layers=1", "--heads=1", "--context=16", "--steps=300"]
        configuration = self.data / "config.json"
        shape = _SMALL | {"model_type": _ARCHITECTURES[self.name], "num_attention_heads": 2}
        configuration.write_text(json.dumps(shape))
        return [f"--model={configuration}", *["--new-tokens=8"] * (self.name == "generate")]

    def run(self, *options, evict=False):
        """Returns its status and the lines that it printed. An eviction comes after the first."""
        environment = os.environ | {"FREERIDE_CHECKPOINT_DIR": str(self.data / "checkpoints")}
        environment["OMP_NUM_THREADS"] = "1"  # on a busy machine, more spin as they wait for each other
        command = self.command(*options)
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            first = process.stdout.readline()
            if evict:
                process.send_signal(signal.SIGTERM)
            printed = (first + process.stdout.read()).splitlines()
        return process.returncode, printed

    def rows(self):
        return [json.loads(line) for line in self.result.read_text().splitlines()]
