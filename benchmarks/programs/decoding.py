"""A language model's decoding: one CUDA graph for each token, which the host then reads."""

import steps
import torch
from torch import nn
from torch.nn import functional

settings = steps.options(__doc__, batch=8, layers=32, cudnn_attention=0)
WIDTH, HEADS, CONTEXT, VOCABULARY = 2560, 20, 512, 32000
torch.manual_seed(0)
torch.set_default_device("cuda")
torch.set_default_dtype(torch.bfloat16)
torch.set_grad_enabled(False)
torch.backends.cuda.enable_cudnn_sdp(bool(settings.cudnn_attention))  # its results differ from run to run


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.keys, self.values = torch.randn(2, settings.batch, HEADS, CONTEXT, WIDTH // HEADS)

    def forward(self, x):
        parts = self.attend(functional.rms_norm(x, [WIDTH])).view(settings.batch, 3, HEADS, 1, -1)
        query, key, value = parts.unbind(1)
        self.keys.index_copy_(2, place, key)
        self.values.index_copy_(2, place, value)
        x = x + self.mix(functional.scaled_dot_product_attention(query, self.keys, self.values).flatten(1))
        return x + self.down(functional.silu(self.up(functional.rms_norm(x, [WIDTH]))))


layers = [Layer() for _ in range(settings.layers)]
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))
tokens, place = torch.arange(settings.batch), torch.zeros(1, dtype=torch.long)


def decode():
    scores = model(tokens)
    tokens.copy_(scores.argmax(dim=-1))
    place.add_(1).remainder_(CONTEXT)
    return tokens.sum() + scores.double().sum()  # a token alone would hide most differences


decode()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = decode()


def step():
    graph.replay()
    return result.item()


steps.run(step, settings)
