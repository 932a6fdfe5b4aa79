"""Times candidates with events, as an autotuner does, and prints each one's milliseconds."""

import torch

for size in range(2048, 4096, 16):
    matrix = torch.ones(size, size, dtype=torch.bfloat16, device="cuda")
    result = matrix @ matrix
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(10):
        torch.mm(matrix, matrix, out=result)
    end.record()
    end.synchronize()
    print(start.elapsed_time(end), flush=True)
