"""What the examples read: a text file, and a model from a hub, a folder or a bare configuration."""

import argparse
import os
import sys
from pathlib import Path


def positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def read_lines(path):
    """The lines that are not blank, each with its number."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = [(number, line.rstrip("\n")) for number, line in enumerate(file, 1) if line.strip()]
    except OSError as error:
        sys.exit(f"{path}: cannot read it: {error.strerror}")
    except UnicodeDecodeError:
        lines = None
    if lines is None or any("\0" in line for _, line in lines):
        sys.exit(f"{path}: is not UTF-8 text; save it as that")
    if not lines:
        sys.exit(f"{path}: has no text")
    return lines


def check_output(path, *, is_folder=False):
    """Before the work, so that none is lost to a path that cannot be written."""
    folder = Path(path) if is_folder else Path(path).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"--output {path}: cannot make the folder {folder}: {error.strerror}")
    if not is_folder and Path(path).is_dir():
        sys.exit(f"--output {path}: is a folder; name a file")
    if not os.access(folder, os.W_OK):
        sys.exit(f"--output {path}: cannot write in {folder}")


def in_batches(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def load_model(kind, name):
    """The model, on the GPU if there is one, and its tokenizer.

    For a config.json, the weights are random but always the same, and the tokens are bytes.
    """
    import torch
    import transformers

    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    torch.manual_seed(0)
    try:
        if Path(name).is_file():
            model = kind.from_config(transformers.AutoConfig.from_pretrained(name), dtype=dtype)
            tokenizer = transformers.ByT5Tokenizer()
        else:
            model = kind.from_pretrained(name, dtype=dtype)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        sys.exit(f"--model {name}: give a model's name on Hugging Face, its folder or a config.json\n{error}")
    if kind is transformers.AutoModelForCausalLM and not tokenizer.eos_token:
        sys.exit(f"--model {name}: give a model that writes text; this one has no token to end it")
    # Weights are read by native code. Once Python has opened them, FreeRide notices if they change.
    for weights in Path(name).glob("*.safetensors"):
        weights.open("rb").close()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model.to(device).eval(), tokenizer
