"""A chain of matrix products in an autotuned Triton kernel. The numbers are whole, so any tiling is exact."""

import os
import sys
import tempfile

import steps
import torch
import triton
import triton.language as tl

settings = steps.options(__doc__, size=4096, products=40)
cache = tempfile.TemporaryDirectory()  # so that every run compiles
os.environ["TRITON_CACHE_DIR"] = cache.name
TILINGS = [
    triton.Config({"rows": rows, "columns": columns}, num_warps=warps)
    for rows, columns, warps in [(32, 32, 2), (64, 64, 4), (128, 64, 4), (128, 128, 8)]
]


@triton.autotune(TILINGS, key=[])
@triton.jit
def multiply(left, right, result, size: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr):
    down = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    across = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    total = tl.zeros((rows, columns), tl.float32)
    for start in range(0, size, 64):
        inner = start + tl.arange(0, 64)
        part = tl.load(left + down * size + inner[None, :])
        total = tl.dot(part, tl.load(right + inner[:, None] * size + across), total)
    tl.store(result + down * size + across, (total.to(tl.int32) % 7).to(tl.float16))


def tiles(tiling):
    return settings.size // tiling["rows"], settings.size // tiling["columns"]


torch.manual_seed(0)
matrix, factor, spare = torch.randint(-3, 4, (3, settings.size, settings.size), device="cuda").half()


def step():
    global matrix, spare
    for _ in range(settings.products):
        multiply[tiles](matrix, factor, spare, settings.size)
        matrix, spare = spare, matrix
    return matrix.sum(dtype=torch.float64).item()


multiply[tiles](matrix, factor, spare, settings.size)
print("the autotuner chose", multiply.best_config, file=sys.stderr)
steps.run(step, settings)
