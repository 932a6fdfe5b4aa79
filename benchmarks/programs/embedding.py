"""Embedding with a model in the shape of BERT-large. Each batch is copied in, and its tokens' vectors out."""

import steps
import torch
import transformers

settings = steps.options(__doc__, batch=64, tokens=256, layers=24)
torch.manual_seed(0)
shape = transformers.BertConfig(
    hidden_size=1024, intermediate_size=4096, num_hidden_layers=settings.layers, num_attention_heads=16
)
with torch.device("cuda"):
    model = transformers.AutoModel.from_config(shape, dtype=torch.bfloat16).eval()


@torch.inference_mode()
def step():
    tokens = torch.randint(shape.vocab_size, (settings.batch, settings.tokens))
    vectors = model(input_ids=tokens.to("cuda")).last_hidden_state.cpu()
    return vectors[:, -1, :64].float().sum()


steps.run(step, settings)
