"""Hugging Face's Trainer and Lightning survive evictions, publish once, and train the same model."""

import importlib.util

import pytest

from tests.sdk.restarts import Server, Task

DATA = """
import os, random, sys, torch, freeride, disturbance
options = dict(argument.split("=") for argument in sys.argv[1:])
workers, accumulation = int(options.get("workers", 0)), int(options.get("accumulation", 1))
torch.manual_seed(0), random.seed(0)

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 20
    def __getitem__(self, index):
        inputs = torch.rand(4) * index + random.random()
        return {"inputs": inputs, "labels": inputs.sum(0, keepdim=True)}

class Streamed(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(Noisy().__getitem__, range(20))

data = Streamed() if "stream" in options else Noisy()
network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))

def loss_of(inputs, labels, step):
    if network.training:
        print(step, file=open("worked", "a"))
        if str(step) in os.environ["EVICT_IN"].split():
            disturbance.once(step)
    return (network(inputs) - labels).abs().mean()

def publish():
    print([weights.tolist() for weights in network.parameters()], file=open("published", "a"))
"""

TRAINER = """
from transformers import Trainer, TrainingArguments

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network
    def forward(self, inputs, labels):
        return {"loss": loss_of(inputs, labels, trainer.state.global_step)}

arguments = TrainingArguments(
    "out", num_train_epochs=3, max_steps=12 if "stream" in options else -1, learning_rate=0.01,
    per_device_train_batch_size=4, gradient_accumulation_steps=accumulation, dataloader_num_workers=workers,
    eval_strategy="steps", eval_steps=2, save_steps=2, load_best_model_at_end="best" in options,
    save_total_limit=2, report_to=[], disable_tqdm=True, use_cpu=True,
)
trainer = Trainer(Model(), arguments, train_dataset=data, eval_dataset=Noisy())
freeride.train(trainer)
publish()
"""

LIGHTNING = """
import lightning

def loader(data, **options):
    return torch.utils.data.DataLoader(data, batch_size=4, **options)

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network
    def training_step(self, batch):
        return loss_of(**batch, step=self.global_step)
    def validation_step(self, batch):
        self.log("loss", loss_of(**batch, step=0))
    def val_dataloader(self):
        return loader(Noisy())
    def train_dataloader(self):
        return loader(data, shuffle="stream" not in options, num_workers=workers)
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

class Data(lightning.LightningDataModule):
    train_dataloader, val_dataloader = Model.train_dataloader, Model.val_dataloader

model = Model()
given = {"loader": [model.train_dataloader(), loader(Noisy())], "module": [Data()], "hook": []}
trainer = lightning.Trainer(
    max_epochs=3, accelerator="cpu", accumulate_grad_batches=accumulation, logger=False,
    enable_progress_bar=False, enable_model_summary=False,
)
freeride.fit(trainer, model, *given[options.get("from", "loader")])
publish()
"""

FRAMEWORKS = {
    "transformers": (TRAINER, "transformers.trainer", "accelerate"),
    "lightning": (LIGHTNING, "lightning"),
}


@pytest.fixture(scope="module")
def server():
    modules = [name for _, *names in FRAMEWORKS.values() if all(map(installed, names)) for name in names]
    with Server(*modules) as started:
        yield started


def installed(module):
    return importlib.util.find_spec(module.partition(".")[0]) is not None


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("framework", "options", "evictions"),
    [
        # An epoch has 3 steps with accumulation, and 5 without: one eviction is at an epoch's end.
        ("transformers", "accumulation=2", "0 2 6"),
        ("lightning", "accumulation=2", "0 2 6"),
        slow("transformers", "workers=2", "2 4 11"),
        slow("transformers", "best=1", "1 4 11"),
        slow("transformers", "stream=1", "1 4 8"),
        slow("lightning", "workers=2 accumulation=2 from=module", "0 2 6"),
        slow("lightning", "from=hook", "3 4 9"),
        slow("lightning", "stream=1", "3 4 11"),
    ],
)
def test_three_evictions_change_nothing(framework, options, evictions, tmp_path, request):
    source, *modules = FRAMEWORKS[framework]
    if not all(map(installed, modules)):
        pytest.skip(f"{framework} is not installed")
    server, command = request.getfixturevalue("server"), f"task.py {options}"
    alone, task = (Task(tmp_path / name, server).write("task.py", DATA + source) for name in "ab")
    alone.complete(command, EVICT_IN="", FREERIDE_CHECKPOINT_DIR="")

    for _ in range(3):
        ended = task.run(command, EVICT_IN=evictions)
        assert ended.status == 75, ended.log
    assert "resuming after step" in task.complete(command, EVICT_IN=evictions)
    assert task.read("worked") == alone.read("worked")
    assert task.read("published") == alone.read("published")
