"""Unchanged CUDA programs whose result depends on all of their memory: KIND MIB FOLDER.

Each starts once FOLDER/go exists, and runs as many rounds as that says, or else until FOLDER/stop exists.
It prints a dot for each round, and then their number and a digest.
"""

import hashlib
import sys
import time
from pathlib import Path

MULTIPLIER = 6364136223846793005


def with_torch(kind, words):
    import torch

    torch.optim.SGD([torch.zeros(1)])  # its imports take seconds, and need no GPU
    yield
    torch.manual_seed(0)
    layers = torch.nn.Linear(512, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 512)
    model, data = torch.nn.Sequential(*layers).cuda(), torch.randn(256, 512, device="cuda")
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    ballast, count = torch.arange(words, device="cuda"), 0

    def work():
        optimizer.zero_grad(set_to_none=False)
        (model(data) - data.roll(1, 1)).square().mean().backward()
        optimizer.step()
        ballast[::61].mul_(MULTIPLIER).add_(1)

    if "graph" in kind:
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            stream.wait_stream(torch.cuda.default_stream())
            work()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            work()
        work = graph.replay
    while (yield):
        work()
        if (count := count + 1) % 8 == 0:  # so that moves also meet the driver's allocations
            ballast[:1].add_(torch.ones((1 + count % 7) << 20, dtype=torch.int64, device="cuda").sum())
            torch.cuda.empty_cache()
        torch.cuda.synchronize()
    yield [each.detach().cpu().numpy() for each in (ballast, *model.parameters())]


def with_cupy(kind, words):
    import cupy

    yield
    if "async" in kind:
        cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)
    ballast, value = cupy.arange(words, dtype="int64"), cupy.arange(1 << 22, dtype="float32") / (1 << 22)
    while (yield):
        ballast[::61] = ballast[::61] * MULTIPLIER + 1
        value = value * 3.7 % 1  # exactly rounded, whichever compiler CuPy finds
        cupy.cuda.get_current_stream().synchronize()
    yield [ballast.get(), value.get()]


def main(kind, mebibytes, folder):
    program = (with_cupy if "cupy" in kind else with_torch)(kind, int(mebibytes) << 17)
    next(program)
    while not Path(folder, "go").exists():
        time.sleep(0.02)
    given, done, digest = Path(folder, "go").read_text(), 0, hashlib.sha256()
    next(program)
    while done < int(given) if given else not Path(folder, "stop").exists():
        program.send(True)
        done += 1
        print(end=".", flush=True)
        time.sleep(0 if given else 0.002)
    for array in program.send(False):
        digest.update(array)
    print(f"\n{done} {digest.hexdigest()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
