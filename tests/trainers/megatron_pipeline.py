"""A small model on the real schedules of Megatron-Core; without a GPU, their uses of CUDA go to the CPU."""

import collections
import itertools

import torch
from megatron.core import parallel_state
from megatron.core.enums import ModelType
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.pipeline_parallel.p2p_communication import P2PCommunicator
from megatron.core.transformer import TransformerConfig
from torch import distributed
from torch.nn import functional

from tests.trainers.rank import ROWS, WIDTH, Layer, batch, work

MICRO_BATCHES = 4

if not work.on_gpu:
    _zeros = torch.zeros
    torch.zeros = lambda *shape, device=None, **options: _zeros(*shape, **options)
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None

# Megatron drops the last send of an overlapped evaluation unawaited. NCCL completes it; gloo would cancel it.
_isend, _sends = distributed.isend, collections.deque(maxlen=64)


def _isend_and_keep(*args, **kwargs):
    _sends.append(_isend(*args, **kwargs))
    return _sends[-1]


class Chunk(Layer):
    model_type = ModelType.encoder_or_decoder

    def __init__(self, index, config, vp_stage):
        super().__init__(index)
        self.config, self.vp_stage = config, vp_stage
        self.to(work.device)

    def set_input_tensor(self, received):
        self.received = received[0]


def forward_step(batches, chunk):
    inputs, target = next(batches)

    def loss_of(output):
        loss = functional.mse_loss(output, target)
        return loss, loss.detach().clone()

    return chunk(inputs if chunk.received is None else chunk.received), loss_of


class Pipeline:
    def __init__(self, chunks=1, overlap=False, varying=False):
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        layout = {
            "pipeline_model_parallel_size": ranks,
            "virtual_pipeline_model_parallel_size": chunks if chunks > 1 else None,
        }
        parallel_state.destroy_model_parallel()
        parallel_state.initialize_model_parallel(**layout)
        config = TransformerConfig(
            num_layers=ranks * chunks,
            hidden_size=WIDTH,
            num_attention_heads=1,
            pipeline_dtype=torch.float32,
            overlap_p2p_comm=overlap,
            batch_p2p_comm=not overlap,
            **layout,
        )
        distributed.isend = _isend_and_keep if overlap and not work.on_gpu else _isend
        config.variable_seq_lengths = varying
        self._chunks = [Chunk(at * ranks + rank, config, at if chunks > 1 else None) for at in range(chunks)]
        self._optimizer = torch.optim.SGD(torch.nn.ModuleList(self._chunks).parameters(), lr=0.1)
        # Fetched before the hook is there, and run with communicators of its own making.
        self._schedule = get_forward_backward_func()
        self.attachable = P2PCommunicator(parallel_state.get_pipeline_model_parallel_group(), config)
        self._varying = varying

    def iterate(self, number, evaluate):
        length = 1 + number % 2 if self._varying else 1
        with torch.set_grad_enabled(not evaluate):
            losses = self._schedule(
                forward_step_func=forward_step,
                data_iterator=[
                    (batch(number * 100 + index, length, ROWS) for index in itertools.count())
                    for _ in self._chunks
                ],
                model=self._chunks,
                num_microbatches=MICRO_BATCHES,
                seq_length=1,
                micro_batch_size=ROWS,
                forward_only=evaluate,
            )
        # Where Megatron's optimizer reduces the gradient norm.
        distributed.all_reduce(torch.ones(1, device=work.device))
        self._optimizer.step()
        self._optimizer.zero_grad()
        return [loss.item() for loss in losses]
