"""torchtitan's own trainer and Llama 3, small and on random tokens, with two pipeline stages."""

import dataclasses
import os
import sys
import tempfile
from unittest import mock

import torch
from torch import distributed
from torch.distributed.fsdp import FSDPModule

from tests.trainers.rank import Slow, work

# Only its loader of text and its charts, which are not used, need these.
sys.modules.update(
    dict.fromkeys(["datasets", "datasets.distributed", "torch.utils.tensorboard"], mock.Mock())
)
if not work.on_gpu:  # torchtitan would assume CUDA, and report its memory
    mock.patch("torch._utils._get_available_device_type", return_value="cpu").start()
    memory = mock.Mock(device_name="cpu")
    memory.get_peak_stats().configure_mock(max_reserved_gib=0, max_reserved_pct=0)
    mock.patch("torchtitan.components.metrics.build_device_memory_monitor", return_value=memory).start()
os.environ["LOCAL_RANK"] = "0"  # its device: every rank has the same

from torchtitan.config import ConfigManager  # noqa: E402
from torchtitan.models import llama3  # noqa: E402
from torchtitan.protocols.train_spec import register_train_spec  # noqa: E402
from torchtitan.train import Trainer  # noqa: E402

WORDS, LENGTH, MICRO_BATCHES = 64, 16, 4


def batches(dp_rank, **_):
    generator = torch.Generator().manual_seed(dp_rank)
    while True:
        tokens = torch.randint(WORDS, (MICRO_BATCHES, LENGTH + 1), generator=generator)
        yield {"input": tokens[:, :-1].contiguous()}, tokens[:, 1:].contiguous()


register_train_spec(
    "small",
    dataclasses.replace(
        llama3.get_train_spec(),
        model_args={"small": llama3.TransformerModelArgs(dim=32, n_layers=2, n_heads=2, vocab_size=WORDS)},
        build_dataloader_fn=batches,
        build_tokenizer_fn=None,
    ),
)


class Pipeline:
    """With four ranks, FSDP shards each stage over two."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        options = {
            "job.dump_folder": self._folder.name,
            "model.name": "small",
            "model.flavor": "small",
            "model.hf_assets_path": self._folder.name,
            "training.local_batch_size": MICRO_BATCHES,
            "training.seq_len": LENGTH,
            "training.mixed_precision_param": "bfloat16" if work.on_gpu else "float32",
            "parallelism.pipeline_parallel_degree": 2,
            "parallelism.pipeline_parallel_schedule": "1F1B",
            "parallelism.data_parallel_shard_degree": distributed.get_world_size() // 2,
            "optimizer.implementation": "fused" if work.on_gpu else "foreach",
            "activation_checkpoint.mode": "none",
            "metrics.log_freq": 1,
            "debug.seed": 0,
        }
        arguments = [f"--{name}={value}" for name, value in options.items()]
        self._trainer = trainer = Trainer(ConfigManager().parse_args([*arguments, "--debug.deterministic"]))
        self.attachable = trainer.pp_schedule
        for part in trainer.model_parts:
            part.register_forward_hook(lambda _module, _inputs, output: Slow.apply(output, 1))
            for module in part.modules():
                if isinstance(module, FSDPModule) and not work.on_gpu:  # gloo cannot scale as it sums
                    module.set_force_sum_reduction_for_comms(True)
        self._batches, self._logged = trainer.batch_generator(trainer.dataloader), []
        trainer.metrics_processor.log = lambda _step, loss, _most, norm, **_: self._logged.append(
            [loss, norm]
        )

    def iterate(self, number, evaluate):
        """Returns the loss, which is -1 but on the last stage, and the gradient norm."""
        self._trainer.step = number + 1
        self._trainer.train_step(self._batches)
        return self._logged.pop()
