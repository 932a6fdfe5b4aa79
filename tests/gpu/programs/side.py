"""Unchanged CUDA programs. Each checks its own result, and prints when the GPU finished each round."""

import os
import sys
import time

ROUNDS = 150
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


def rounds(work, synchronize):
    for _ in range(ROUNDS):
        work()
        synchronize()
        print(time.monotonic_ns(), flush=True)


def with_torch(kind):
    import torch

    weight = torch.eye(2048, device="cuda").roll(1, 0)
    value = torch.zeros(2048, 2048, device="cuda")

    def step(value):
        return (value @ weight).relu() + 1

    if kind == "compile":
        step = torch.compile(step)

    def work():
        for _ in range(4):
            value.copy_(step(value))

    if kind == "triton":  # no other launch, which the gate might be holding in its place
        value = torch.zeros(1 << 26, device="cuda")
        add_one = torch.compile(lambda value: value.add_(1))

        def work():
            for _ in range(4):
                add_one(value)

    if kind == "graph":
        work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        work = graph.replay
        value.zero_()
    rounds(work, torch.cuda.synchronize)
    assert (value == 4 * ROUNDS).all()


def with_cupy():
    import cupy

    value = cupy.zeros(1 << 26, dtype="float32")
    with cupy.cuda.Stream(non_blocking=False) as stream:
        rounds(lambda: [cupy.add(value, 1, out=value) for _ in range(8)], stream.synchronize)
    assert float(value.min()) == float(value.max()) == 8 * ROUNDS


if __name__ == "__main__":
    with_cupy() if sys.argv[1] == "cupy" else with_torch(sys.argv[1])
