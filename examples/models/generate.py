"""Answers each line of a file with a language model, and writes the answers as JSON lines."""

import argparse
import json

from inputs import in_batches, load_model, positive, read_lines

import freeride

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--prompts", required=True)
parser.add_argument("--output", required=True)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
parser.add_argument("--batch", type=positive, default=64)
parser.add_argument("--new-tokens", type=positive, default=128)
options = parser.parse_args()
batches = in_batches(read_lines(options.prompts), options.batch)

import transformers  # noqa: E402  (slow, so the input is checked first)

model, tokenizer = load_model(transformers.AutoModelForCausalLM, options.model)


def answer(prompts):
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    tokens = tokenizer(
        prompts,
        padding=True,
        padding_side="left",
        add_special_tokens=not tokenizer.chat_template,
        return_tensors="pt",
    ).to(model.device)
    texts = model.generate(
        **tokens, max_new_tokens=options.new_tokens, do_sample=False, pad_token_id=tokenizer.pad_token_id
    )
    return tokenizer.batch_decode(texts[:, tokens.input_ids.shape[1] :], skip_special_tokens=True)


# After an eviction the loop goes on from its last batch, and each answer is in the file once.
with freeride.output(options.output) as out:
    for batch in freeride.steps(batches, resume=True):
        for (number, prompt), text in zip(batch, answer([prompt for _, prompt in batch]), strict=True):
            print(json.dumps({"line": number, "prompt": prompt, "answer": text}), file=out)
        print(f"answered up to line {batch[-1][0]}", flush=True)
