"""A small model on DeepSpeed's pipeline engine."""

import deepspeed
import torch
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from torch import distributed
from torch.nn import functional

from tests.trainers.rank import ROWS, Layer, batch

MICRO_BATCHES = 3

# An optional shortcut for collectives, which would need a compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class Tied(torch.nn.Module):
    """Has 2 MiB of weights, which is a large collective, as a tied embedding does."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1 << 19))

    def forward(self, hidden):
        return hidden * self.weight[: hidden.shape[-1]]


class Pipeline:
    def __init__(self, tied=False, varying=False):
        deepspeed.init_distributed(distributed.get_backend())
        stages = distributed.get_world_size()
        layers = [LayerSpec(Layer, index) for index in range(stages)]
        if tied:
            layers = [TiedLayerSpec("tied", Tied), *layers, TiedLayerSpec("tied", Tied)]
        model = PipelineModule(
            layers, stages, loss_fn=functional.mse_loss, partition_method="uniform", dynamic_shape=varying
        )
        self.attachable, *_ = deepspeed.initialize(
            model=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
            config={
                "train_micro_batch_size_per_gpu": ROWS,
                "gradient_accumulation_steps": MICRO_BATCHES,
                "gradient_clipping": 1.0,
                "steps_per_print": 10**6,
            },
        )
        self._varying = varying

    def iterate(self, number, evaluate):
        length = 1 + number % 2 if self._varying else 1
        batches = (batch(number * 100 + index, ROWS, length) for index in range(MICRO_BATCHES))
        engine = self.attachable
        return [(engine.eval_batch if evaluate else engine.train_batch)(batches).item()]
