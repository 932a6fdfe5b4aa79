"""A byte-level GPT, cut into pipeline stages."""

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 256


class Block(nn.Module):
    """A pre-norm causal transformer block of about 12 x width² parameters."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"a width of {width} does not divide among {heads} heads")
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        """Map (batch, tokens, width) to the same shape."""
        batch, tokens, width = hidden.shape
        packed = self.query_key_value(self.attention_norm(hidden))
        query, key, value = (
            part.view(batch, tokens, self.heads, -1).transpose(1, 2) for part in packed.split(width, dim=2)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.projection(attended.transpose(1, 2).reshape(batch, tokens, width))
        return torch.add(hidden, self.mlp(self.mlp_norm(hidden)))


class Embedding(nn.Module):
    """Bytes and their positions as vectors."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.bytes = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.empty(context, width))
        nn.init.normal_(self.bytes.weight, std=0.1)
        nn.init.normal_(self.positions, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.add(self.bytes(tokens), self.positions[: tokens.shape[1]])


def stage_module(
    stage: int, stages: int, *, layers: int, width: int, heads: int, context: int, seed: int
) -> nn.Sequential:
    """One stage's share of the model. Each part has its own seed, so any cut gives the same model."""
    parts: list[nn.Module] = []
    if stage == 0:
        torch.manual_seed(seed)
        parts.append(Embedding(width, context))
    for layer in range(layers * stage // stages, layers * (stage + 1) // stages):
        torch.manual_seed(seed + 1 + layer)
        parts.append(Block(width, heads))
    if stage == stages - 1:
        torch.manual_seed(seed + 1 + layers)
        parts += [nn.LayerNorm(width), nn.Linear(width, VOCABULARY)]
    return nn.Sequential(*parts)
