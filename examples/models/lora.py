"""Fine-tunes a language model on the lines of a file with LoRA, and saves the adapter for PEFT to load."""

import argparse

from inputs import check_output, load_model, positive, read_lines

import freeride

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", required=True)
parser.add_argument("--output", required=True, help="a folder")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B")
parser.add_argument("--batch", type=positive, default=8)
parser.add_argument("--tokens", type=positive, default=512, help="longer lines are cut to this many")
parser.add_argument("--epochs", type=positive, default=3)
parser.add_argument("--rate", type=float, default=2e-4)
options = parser.parse_args()
lines = [line for _, line in read_lines(options.text)]
check_output(options.output, is_folder=True)

import peft  # noqa: E402  (slow, so the input is checked first)
import torch  # noqa: E402
import transformers  # noqa: E402

model, tokenizer = load_model(transformers.AutoModelForCausalLM, options.model)
model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear"))
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], options.rate)
loader = torch.utils.data.DataLoader(lines, options.batch, shuffle=True)
model.train()


def save(path):
    torch.save((peft.get_peft_model_state_dict(model), optimizer.state_dict()), path)


def load(path):
    adapter, moments = torch.load(path)
    peft.set_peft_model_state_dict(model, adapter)
    optimizer.load_state_dict(moments)


# FreeRide restores the loader's order and the random state itself.
for batch in freeride.steps(loader, save, load, epochs=options.epochs):
    texts = [line + tokenizer.eos_token for line in batch]
    tokens = tokenizer(texts, padding=True, truncation=True, max_length=options.tokens, return_tensors="pt")
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)
    loss = model(**tokens.to(model.device), labels=labels.to(model.device)).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {loss.item():.4f}", flush=True)
model.save_pretrained(options.output)
