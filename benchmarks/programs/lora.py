"""LoRA fine-tuning of a model in the shape of Llama 3.2 1B."""

import peft
import steps
import torch
import transformers

settings = steps.options(__doc__, batch=4, tokens=512, layers=16)
torch.manual_seed(0)
torch.set_default_device("cuda")
shape = transformers.LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=settings.layers,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
)
# The fused attention's gradients differ from run to run.
model = transformers.AutoModelForCausalLM.from_config(
    shape, dtype=torch.bfloat16, attn_implementation="eager"
)
torch.set_default_device(None)
model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules=["q_proj", "v_proj"])).train()
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-4)


def step():
    tokens = torch.randint(shape.vocab_size, (settings.batch, settings.tokens)).to("cuda")
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


steps.run(step, settings)
