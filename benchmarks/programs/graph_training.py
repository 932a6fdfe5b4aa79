"""A transformer's training step as one CUDA graph, whose length grows with --micro-batches."""

import steps
import torch
from torch import nn
from torch.nn import functional

settings = steps.options(__doc__, micro_batches=2, batch=48, layers=12)
WIDTH, HEADS, TOKENS = 1024, 8, 256
torch.manual_seed(0)
torch.set_default_device("cuda")
torch.set_default_dtype(torch.bfloat16)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        parts = self.attend(functional.layer_norm(x, [WIDTH])).view(settings.batch, TOKENS, 3, HEADS, -1)
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        # Written out, since the fused kernels' gradients differ from run to run.
        attended = (query @ key.mT / (WIDTH // HEADS) ** 0.5).softmax(dim=-1) @ value
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(functional.layer_norm(x, [WIDTH]))))


model = nn.Sequential(*[Layer() for _ in range(settings.layers)])
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def train(micro_batches):
    total = 0
    for _ in range(micro_batches):
        x = torch.randn(settings.batch, TOKENS, WIDTH)
        loss = functional.mse_loss(model(x).float(), x.roll(1, dims=-1).float()) / micro_batches
        loss.backward()
        total += loss.detach()
    optimizer.step()
    optimizer.zero_grad()
    return total


stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(stream):
    train(1)
with torch.cuda.graph(graph, stream=stream):
    result = train(settings.micro_batches)


def step():
    graph.replay()
    return result.item()


steps.run(step, settings)
