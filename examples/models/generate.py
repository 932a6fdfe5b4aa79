"""Answers each line of a file with a language model, and writes the answers as JSON lines."""

import argparse
import json
import sys

from inputs import check_output, in_batches, load_model, positive, read_lines

import freeride

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--prompts", required=True)
parser.add_argument("--output", required=True)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
parser.add_argument("--batch", type=positive, default=64)
parser.add_argument("--new-tokens", type=positive, default=128)
options = parser.parse_args()
batches = in_batches(read_lines(options.prompts), options.batch)
check_output(options.output)

import transformers  # noqa: E402  (slow, so the input is checked first)

model, tokenizer = load_model(transformers.AutoModelForCausalLM, options.model)


def encode(batch):
    prompts = [prompt for _, prompt in batch]
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    return tokenizer(
        prompts,
        padding=True,
        padding_side="left",
        add_special_tokens=not tokenizer.chat_template,
        return_tensors="pt",
    )


def check_lengths():
    most = getattr(model.config, "max_position_embeddings", sys.maxsize) - options.new_tokens
    for batch in batches:
        for (number, _), length in zip(batch, encode(batch).attention_mask.sum(dim=1).tolist(), strict=True):
            if length > most:
                room = f"with {options.new_tokens} --new-tokens this model takes {max(most, 0)}"
                sys.exit(f"{options.prompts}: line {number} has {length} tokens, and {room}")


def answer(batch):
    tokens = encode(batch).to(model.device)
    texts = model.generate(
        **tokens, max_new_tokens=options.new_tokens, do_sample=False, pad_token_id=tokenizer.pad_token_id
    )
    return tokenizer.batch_decode(texts[:, tokens.input_ids.shape[1] :], skip_special_tokens=True)


check_lengths()
# After an eviction the loop goes on from its last batch, and each answer is in the file once.
with freeride.output(options.output) as out:
    for batch in freeride.steps(batches, resume=True):
        for (number, prompt), text in zip(batch, answer(batch), strict=True):
            print(json.dumps({"line": number, "prompt": prompt, "answer": text}), file=out)
        print(f"answered up to line {batch[-1][0]}", flush=True)
