"""A small model on any of torch's schedules."""

from functools import cache

import torch
from torch import distributed
from torch.distributed import pipelining
from torch.nn import functional

from tests.trainers.rank import ROWS, Layer, batch, work

SINGLE_STAGE = ("GPipe", "1F1B")
V_SHAPED = ("ZBVZeroBubble", "DualPipeV")


@cache
def groups(replicas):
    """This rank's pipeline, and its stage's replicas. Consecutive ranks make a pipeline."""
    ranks = torch.arange(distributed.get_world_size()).view(replicas, -1)
    if replicas == 1:
        return distributed.group.WORLD, None
    return [distributed.new_subgroups_by_enumeration(layout.tolist())[0] for layout in (ranks, ranks.T)]


class Summed(torch.nn.Module):
    """Adds up the replicas' outputs inside the forward pass, as tensor parallelism does."""

    def __init__(self, layer, group):
        super().__init__()
        self.layer, self.group = layer, group

    def forward(self, hidden):
        own = self.layer(hidden)
        total = own.detach().clone()
        distributed.all_reduce(total, group=self.group)
        return own + (total - own.detach())


class Pipeline:
    def __init__(self, schedule, micro_batches=4, replicas=1, split="data", steps=1, other_stream_seconds=0):
        self._group, self._replicas = groups(replicas)
        rank, ranks = self._group.rank(), self._group.size()
        indices = [rank]
        if schedule not in SINGLE_STAGE:
            indices.append(2 * ranks - 1 - rank if schedule in V_SHAPED else ranks + rank)
        modules = [Layer(index).to(work.device) for index in indices]
        self._averages = self._replicas is not None and split == "data"
        if self._replicas is not None and split == "tensor":
            modules = [Summed(module, self._replicas) for module in modules]
        self._stages = [
            pipelining.PipelineStage(module, index, ranks * len(indices), work.device, group=self._group)
            for module, index in zip(modules, indices, strict=True)
        ]
        self.attachable = getattr(pipelining.schedules, f"Schedule{schedule}")(
            self._stages[0] if schedule in SINGLE_STAGE else self._stages, micro_batches, functional.mse_loss
        )
        self._parameters = [parameter for module in modules for parameter in module.parameters()]
        self._optimizer = torch.optim.SGD(self._parameters, lr=0.1, momentum=0.9)
        self._rows, self._steps = micro_batches * ROWS, steps
        self._other_stream = torch.cuda.Stream() if other_stream_seconds else None
        self._other_stream_seconds = other_stream_seconds

    def iterate(self, number, evaluate):
        if self._other_stream:
            with torch.cuda.stream(self._other_stream):
                torch.cuda._sleep(int(self._other_stream_seconds * 1.7e9))
        replica = self._replicas.rank() if self._averages else 0
        losses = [
            loss.detach()
            for step in range(self._steps)
            for loss in self._step(number * 100 + step * 10 + replica, evaluate)
        ]
        if not evaluate:
            for parameter in self._parameters if self._averages else ():
                distributed.all_reduce(parameter.grad, group=self._replicas)
                parameter.grad /= self._replicas.size()
            self._optimizer.step()
            self._optimizer.zero_grad()
        distributed.all_reduce(torch.ones(1, device=work.device))
        return [loss.item() for loss in losses]

    def _step(self, seed, evaluate):
        inputs, target = batch(seed, self._rows)
        losses = []
        with torch.set_grad_enabled(not evaluate):
            (self.attachable.eval if evaluate else self.attachable.step)(
                *([inputs] if any(stage.is_first for stage in self._stages) else []),
                target=target if any(stage.is_last for stage in self._stages) else None,
                losses=losses,
            )
        return losses
