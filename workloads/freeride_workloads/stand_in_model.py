"""Transformer blocks that train on fixed noise: the real work of the benchmark's trainers."""

import argparse

import torch
from torch import Tensor, nn

from freeride_workloads import options
from freeride_workloads.transformer import Block

SIZES = {
    "cuda": {"layers": 12, "width": 2560, "batch": 8, "context": 1024},
    "cpu": {"layers": 2, "width": 128, "batch": 4, "context": 128},
}


def add_options(parser: argparse.ArgumentParser) -> None:
    """The options that the benchmark's trainers share."""
    for name, on_gpu in SIZES["cuda"].items():
        parser.add_argument(f"--{name}", type=options.positive, help=f"default: {on_gpu} on a GPU")
    parser.add_argument("--iterations", type=options.count, default=0, help="0: until SIGTERM")
    parser.add_argument("--trace", metavar="FILE", help="append a JSON line for each iteration; - for stdout")
    options.add_device(parser)


class Model:
    """The blocks, their optimizer, and an input of up to `stretch` times the context."""

    def __init__(self, settings: argparse.Namespace, device: torch.device, stretch: int = 1) -> None:
        size = {name: getattr(settings, name) or value for name, value in SIZES[device.type].items()}
        self.device, self.context = device, size["context"]
        self._batch, width = size["batch"], size["width"]
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        torch.manual_seed(0)
        with device:
            blocks = [Block(width, max(width // 128, 1)) for _ in range(size["layers"])]
            self.module = nn.Sequential(*blocks).to(dtype)
            self._input = torch.randn(self._batch * self.context * stretch, width, dtype=dtype)
        self._gradient = torch.randn_like(self._input) * 1e-3
        self._optimizer = torch.optim.SGD(self.module.parameters(), lr=1e-6)
        self.parameters = sum(parameter.numel() for parameter in self.module.parameters())

    def forward(self, tokens: int | None = None) -> tuple[Tensor, Tensor]:
        """The output, and its loss: the function of it whose gradient `backward` sends back."""
        tokens = tokens or self.context
        output = self.module(self._cut(self._input, tokens).requires_grad_())
        return output, (output.detach() * self._cut(self._gradient, tokens)).sum(dtype=torch.float32)

    def backward(self, output: Tensor) -> None:
        torch.autograd.backward(output, self._cut(self._gradient, output.shape[1]))

    def update(self) -> None:
        self._optimizer.step()
        self._optimizer.zero_grad()

    def finish(self) -> None:
        """Wait for the device."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def _cut(self, rows: Tensor, tokens: int) -> Tensor:
        return rows[: self._batch * tokens].view(self._batch, tokens, -1)
