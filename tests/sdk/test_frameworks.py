"""Hugging Face's Trainer and Lightning survive evictions, publish once, and train the same model."""

from importlib.util import find_spec

import pytest

from tests.sdk.restarts import Server, Task, progress_in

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
        print(step, inputs.sum().item(), torch.rand(()).item(), file=open("worked", "a"))
        if str(step) in os.environ["EVICT_IN"].split():
            disturbance.once(step)
    return (network(inputs) - labels).abs().mean()

def publish(*scores):
    print([weights.tolist() for weights in network.parameters()], scores, file=open("published", "a"))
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
    logging_steps=4, save_total_limit=2, report_to=[], disable_tqdm=True, use_cpu=True,
)
trainer = Trainer(Model(), arguments, train_dataset=data, eval_dataset=Noisy())
loss = freeride.train(trainer).training_loss
publish(loss, [entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
"""

LIGHTNING = """
import lightning
lightning.seed_everything(0, workers=True)

def loader(data, **options):
    return torch.utils.data.DataLoader(data, batch_size=4, **options)

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network
    def training_step(self, batch):
        self.log("mean", loss := loss_of(**batch, step=self.global_step), on_step=False, on_epoch=True)
        return loss
    def validation_step(self, batch):
        self.log("loss", loss_of(**batch, step=0))
    def val_dataloader(self):
        return loader(Noisy())
    def train_dataloader(self):
        return loader(data, shuffle="stream" not in options, num_workers=workers)
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        if "plateau" in options:
            schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
            return {"optimizer": optimizer, "lr_scheduler": schedule, "monitor": options["plateau"]}
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

class Data(lightning.LightningDataModule):
    train_dataloader, val_dataloader = Model.train_dataloader, Model.val_dataloader

model = Model()
given = {"loader": [model.train_dataloader(), loader(Noisy())], "module": [Data()], "hook": []}
best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="loss", mode="max", save_top_k=2)
trainer = lightning.Trainer(
    max_epochs=3, accelerator="cpu", accumulate_grad_batches=accumulation, callbacks=[best],
    enable_progress_bar=False, enable_model_summary=False,
    val_check_interval=2 if "often" in options else 1.0,
)
freeride.fit(trainer, model, *given[options.get("from", "loader")])
publish(sorted((os.path.relpath(path), score.item()) for path, score in best.best_k_models.items()))
"""

FRAMEWORKS = {"transformers": TRAINER, "lightning": LIGHTNING}


@pytest.fixture(scope="module")
def server():
    if not all(map(find_spec, ("transformers", "accelerate", "lightning"))):
        pytest.skip("needs the trainers extra")
    with Server("transformers.trainer", "lightning") as started:
        yield started


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("framework", "options", "evictions"),
    [
        # An epoch has 3 steps with accumulation, and 5 without: one eviction is at an epoch's end.
        ("transformers", "accumulation=2", "0 2 6"),
        ("lightning", "accumulation=2", "0 2 6"),
        slow("transformers", "workers=2", "2 4 11"),
        slow("transformers", "best=1", "0 1 11"),
        slow("transformers", "stream=1", "1 4 8"),
        slow("lightning", "workers=2 accumulation=2 from=module", "0 2 6"),
        slow("lightning", "from=hook", "3 4 9"),
        slow("lightning", "plateau=loss", "3 6 9"),
        slow("lightning", "often=1 plateau=loss", "1 3 9"),
        slow("lightning", "stream=1", "3 4 11"),
    ],
)
def test_three_evictions_change_nothing(framework, options, evictions, tmp_path, server):
    source, command = FRAMEWORKS[framework], f"task.py {options}"
    alone, task = (Task(tmp_path / name, server).write("task.py", DATA + source) for name in "ab")
    alone.complete(command, EVICT_IN="", FREERIDE_CHECKPOINT_DIR="")

    task.environment["FREERIDE_PROGRESS_INTERVAL"] = "0"
    shown = []
    for _ in range(3):
        ended = task.run(command, EVICT_IN=evictions)
        assert ended.status == 75, ended.log
        shown += progress_in(ended.log)
    said = task.complete(command, EVICT_IN=evictions)
    shown += progress_in(said)
    endless = framework == "lightning" and "stream" in options
    assert {total for _, total, _, _ in shown} == {0 if endless else shown[-1][0]}
    assert "resuming after step" in said and "differ" not in said
    assert task.read("worked") == alone.read("worked")
    assert task.read("published") == alone.read("published")


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_eviction_in_the_last_step_publishes_nothing_until_the_next_start(framework, tmp_path, server):
    alone, task = (Task(tmp_path / n, server).write("task.py", DATA + FRAMEWORKS[framework]) for n in "ab")
    alone.complete("task.py", EVICT_IN="", FREERIDE_CHECKPOINT_DIR="")
    task.interrupt("task.py", EVICT_IN="14", FREERIDE_CHECKPOINT_INTERVAL="0")
    assert "resuming after step 14" in task.complete("task.py", EVICT_IN="")
    assert task.read("published") == alone.read("published")


@pytest.mark.slow
def test_a_monitored_mean_that_lightning_cannot_resume_is_warned_of(tmp_path, server):
    task = Task(tmp_path, server).write("task.py", DATA + LIGHTNING)
    task.interrupt("task.py plateau=mean", EVICT_IN="4 6")
    assert "differ" not in task.interrupt("task.py plateau=mean", EVICT_IN="4 6")  # at an epoch's start
    assert "this epoch's mean will leave out" in task.complete("task.py plateau=mean", EVICT_IN="")


def test_lightning_with_several_training_loaders_is_refused(tmp_path, server):
    source = LIGHTNING.replace("[model.train_dataloader(),", "[[model.train_dataloader()] * 2,")
    ended = Task(tmp_path, server).write("task.py", DATA + source).run("task.py")
    assert ended.status == 1 and "takes one training loader, not 2" in ended.log
