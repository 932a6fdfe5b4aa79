"""A pipeline for torchrun that knows of nothing but torch. It trains until the given file exists."""

import sys
import time
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.pipelining import PipelineStage, Schedule1F1B


class Slow(torch.nn.Linear):
    def forward(self, hidden):
        time.sleep(0.05)
        return super().forward(hidden)


distributed.init_process_group("gloo")
module = Slow(8, 8)
stage = PipelineStage(module, distributed.get_rank(), distributed.get_world_size(), torch.device("cpu"))
schedule = Schedule1F1B(stage, distributed.get_world_size(), loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
stop = torch.zeros(1)
while not stop:
    batch = torch.randn(2 * distributed.get_world_size(), 8)
    schedule.step(*([batch] if stage.is_first else []), target=batch if stage.is_last else None)
    optimizer.step()
    optimizer.zero_grad()
    stop += Path(sys.argv[1]).exists()
    distributed.all_reduce(stop)
distributed.destroy_process_group()
