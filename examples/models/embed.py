"""Embeds each line of a file, and writes the vectors, of length 1, as JSON lines."""

import argparse
import json

from inputs import check_output, in_batches, load_model, positive, read_lines

import freeride

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", required=True)
parser.add_argument("--output", required=True)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="made for mean pooling")
parser.add_argument("--batch", type=positive, default=256)
parser.add_argument("--tokens", type=positive, default=256, help="longer lines are cut to this many")
options = parser.parse_args()
batches = in_batches(read_lines(options.text), options.batch)
check_output(options.output)

import torch  # noqa: E402  (slow, so the input is checked first)
import transformers  # noqa: E402

model, tokenizer = load_model(transformers.AutoModel, options.model)
longest = min(options.tokens, tokenizer.model_max_length)


@torch.inference_mode()
def embed(lines):
    tokens = tokenizer(lines, padding=True, truncation=True, max_length=longest, return_tensors="pt")
    states = model(**tokens.to(model.device)).last_hidden_state.float()
    return torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(dim=1)).tolist()


# After an eviction the loop goes on from its last batch, and each vector is in the file once.
with freeride.output(options.output) as out:
    for batch in freeride.steps(batches, resume=True):
        for (number, _), vector in zip(batch, embed([line for _, line in batch]), strict=True):
            print(json.dumps({"line": number, "vector": vector}), file=out)
        print(f"embedded up to line {batch[-1][0]}", flush=True)
