"""Two NCCL ranks on one GPU under torch's 1F1B. Stage 1 is slow on the GPU, and instant on the host."""

import os
import sys
import time
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import freeride


class Slow(nn.Linear):
    def forward(self, value):
        torch.cuda._sleep(100_000_000)
        return super().forward(value)


rank = int(os.environ["RANK"])
os.environ.update(NCCL_HOSTID=f"host-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
distributed.init_process_group("nccl")
device = torch.device("cuda", 0)
stage = PipelineStage((Slow if rank else nn.Linear)(64, 64).to(device), rank, 2, device)
schedule = Schedule1F1B(stage, 2, loss_fn=nn.functional.mse_loss)
freeride.attach(schedule)
data = torch.randn(8, 64, device=device)
for _ in range(25):
    began = time.monotonic()
    schedule.step(target=data) if rank else schedule.step(data)
    on_host = time.monotonic() - began
    torch.cuda.synchronize()
    on_gpu = time.monotonic() - began
if rank == 0:
    Path(sys.argv[1]).write_text(f"{on_host} {on_gpu}")
distributed.destroy_process_group()
