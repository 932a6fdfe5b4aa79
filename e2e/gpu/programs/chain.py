"""Exact arithmetic on a large tensor, whose sum shows a step that was lost or repeated, or changed memory."""

import json
import sys

import torch

import freeride

FACTOR, MODULUS = 48271, 2**31 - 1


def size(on_gpu):
    return 1 << (24 if on_gpu else 18)


def undisturbed_sum(steps, on_gpu):
    """Each step is linear, so all of them together are too."""
    factor, offset = 1, 0
    for step in range(steps):
        factor, offset = factor * FACTOR % MODULUS, (offset * FACTOR + step) % MODULUS
    return int(((torch.arange(size(on_gpu)) * factor + offset) % MODULUS).sum())


def main():
    on_gpu = torch.cuda.is_available()
    values = torch.arange(size(on_gpu), device="cuda" if on_gpu else "cpu")
    ballast = torch.ones((4096 if on_gpu else 64,) * 2, device=values.device)
    last = int(sys.argv[1])
    steps = freeride.steps(
        range(last), lambda path: torch.save(values, path), lambda path: values.copy_(torch.load(path))
    )
    for step in steps:
        values.mul_(FACTOR).add_(step).remainder_(MODULUS)
        ballast @ ballast
        if (step + 1) % 20 == 0 or step + 1 == last:
            print(json.dumps({"step": step + 1, "sum": int(values.sum())}), flush=True)


if __name__ == "__main__":
    main()
